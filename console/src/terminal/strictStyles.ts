// xterm.js writes <style> elements and style attributes, which the console's content policy forbids.
// Here the same styles go through the CSS object model, which the policy allows.

const plainElement: (tag: string, options?: ElementCreationOptions) => HTMLElement =
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- only its overload for obsolete tags is
  document.createElement.bind(document);

/** Stands in for a <style> element, with a constructed style sheet behind it. */
function styleElement(): HTMLElement {
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  const element = plainElement("template");
  Object.defineProperty(element, "textContent", { set: (rules: string) => sheet.replaceSync(rules) });
  element.remove = () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
    Element.prototype.remove.call(element);
  };
  return element;
}

function setAttribute(this: HTMLElement, name: string, value: string): void {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
}

function createElement(tag: string, options?: ElementCreationOptions): HTMLElement {
  if (tag === "style") return styleElement();
  const element = plainElement(tag, options);
  return tag === "span" ? Object.assign(element, { setAttribute }) : element;
}

/** Changes the real document, because xterm.js 6.0 ignores its `documentOverride` for rows and the scroll bar. */
export function adaptStyles(): void {
  Object.assign(document, { createElement });
}
