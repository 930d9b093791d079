/** Makes text inert in a notification, where `[label](command:...)` would become a link that runs the command. */
export function inert(text: string): string {
  return text.replaceAll("](", "]\u200b(");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
