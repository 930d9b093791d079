"""How files are shared out among workers."""

from torchwise.cli.sharing import chunks, useful_workers


def files(folder, sizes, suffix=".py"):
    paths = [folder / f"{index:03}{suffix}" for index in range(len(sizes))]
    for path, size in zip(paths, sizes, strict=True):
        path.write_text("#" * size)
    return paths


def test_the_largest_file_goes_first_and_neighbours_stay_together(tmp_path):
    paths = files(tmp_path, [100] * 50 + [9_000] + [100] * 50)
    first, *others = chunks(paths, 2)
    assert first == [paths[50]]
    assert [path for chunk in others for path in chunk] == paths[:50] + paths[51:]
    assert len(others[0]) > 1


def test_empty_and_missing_files_are_shared_out_too(tmp_path):
    paths = [*files(tmp_path, [0, 0]), tmp_path / "missing.py"]
    assert chunks(paths, 2) == [[path] for path in paths]


def test_one_large_file_or_the_output_of_notebooks_is_not_worth_two_workers(tmp_path):
    assert useful_workers(files(tmp_path, [500_000, 100])) == 1
    assert useful_workers(files(tmp_path, [500_000, 500_000], ".ipynb")) == 1
