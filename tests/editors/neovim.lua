-- nvim -l neovim.lua FILE COMMAND...: attaches the server, applies its preferred fix, and prints what it saw as JSON.
local function wait(what, condition)
  assert(vim.wait(90000, condition, 20), "timed out waiting for " .. what)
end

vim.lsp.config("torchwise", { cmd = vim.list_slice(arg, 2), filetypes = { "python" }, root_dir = vim.fn.getcwd() })
vim.notify = function() end
vim.lsp.enable("torchwise")
vim.cmd("filetype on")
vim.cmd.edit(vim.fn.fnameescape(arg[1]))
wait("a diagnostic", function() return #vim.diagnostic.get(0) > 0 end)

local client = vim.lsp.get_clients({ name = "torchwise" })[1]
local seen = vim.tbl_map(function(found)
  local text = vim.api.nvim_buf_get_text(0, found.lnum, found.col, found.end_lnum, found.end_col, {})
  return { code = found.code, text = table.concat(text, "\n") }
end, vim.diagnostic.get(0))

vim.lsp.inlay_hint.enable()
wait("an inlay hint", function() return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0 end)
local hint = vim.lsp.inlay_hint.get({ bufnr = 0 })[1].inlay_hint.label

client:exec_cmd({ command = "torchwise.checkWorkspace" })
wait("a finding in the closed file", function() return #vim.diagnostic.get() > #vim.diagnostic.get(0) end)

local first = vim.diagnostic.get(0)[1]
vim.api.nvim_win_set_cursor(0, { first.lnum + 1, first.col })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
wait("the fix to clear the diagnostic", function() return #vim.diagnostic.get(0) == 0 end)
vim.cmd("silent write")

io.stdout:write(vim.json.encode({ encoding = client.offset_encoding, diagnostics = seen, hint = hint }))
client:stop()
wait("the server to exit", function() return #vim.lsp.get_clients() == 0 end)
