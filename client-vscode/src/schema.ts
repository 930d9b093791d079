/** What the settings' JSON Schema allows at a place in a TOML file. Knows nothing of VS Code. */

export interface Schema {
  properties: Record<string, Property>;
  definitions: { selector: { anyOf: { const?: string; description?: string }[] } };
}

interface Property {
  description: string;
  items?: { $ref?: string; type?: string };
  additionalProperties?: { enum: string[] };
}

export interface Suggestion {
  word: string;
  description?: string;
  /** It is a value, and stands outside quotes so far. */
  needsQuotes: boolean;
}

/** `before` is the text up to the cursor. Only tables with a header of their own are understood. */
export function suggest(schema: Schema, before: string, isPyproject: boolean): Suggestion[] {
  const header = [...before.matchAll(/^[ \t]*\[+[ \t]*([\w."' -]+?)[ \t]*\]+[ \t]*(?:#.*)?$/gm)].at(-1);
  const table = header?.[1] ?? "";
  const [top, levels] = isPyproject ? ["tool.torchwise", "tool.torchwise.severity"] : ["", "severity"];
  if (table !== top && table !== levels) return [];

  const body = before.slice(header ? header.index + header[0].length : 0);
  const code = body.replace(/"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|#.*\n/g, (text) => (text.startsWith("#") ? "\n" : ""));
  const line = code.slice(code.lastIndexOf("\n") + 1);
  if (line.includes("#")) return [];
  const needsQuotes = !/["']/.test(line);
  const rules = (quoted: boolean) =>
    schema.definitions.selector.anyOf.flatMap(({ const: word, description }) =>
      word ? [{ word, description, needsQuotes: quoted }] : [],
    );

  const list = /([\w-]+)\s*=\s*\[[^\]]*$/.exec(code)?.[1];
  if (list) return schema.properties[list]?.items?.$ref ? rules(needsQuotes) : [];
  const isKey = /^\s*[\w-]*$/.test(line);
  if (table === top && !/^\s*severity\s*=\s*\{[^}]*$/.test(line)) {
    const keys = isKey ? Object.entries(schema.properties) : [];
    return keys.map(([word, { description }]) => ({ word, description, needsQuotes: false }));
  }
  if (isKey || /[{,]\s*[\w-]*$/.test(line)) return rules(false);
  return (schema.properties.severity?.additionalProperties?.enum ?? []).map((word) => ({ word, needsQuotes }));
}
