// A browser may refuse storage. Preferences then last as long as the page.

export function recall(name: string): string | null {
  try {
    return localStorage.getItem(`stint.${name}`);
  } catch {
    return null;
  }
}

export function remember(name: string, value: string): void {
  try {
    localStorage.setItem(`stint.${name}`, value);
  } catch {
    return;
  }
}
