// xterm.js writes <style> elements and style attributes, which the console's content policy forbids.
// Given this document, it sets the same styles through the CSS object model, which the policy allows.

/** Stands in for a <style> element, with a constructed style sheet behind it. */
function styleElement(): HTMLElement {
  const sheet = new CSSStyleSheet();
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  const element = document.createElement("template");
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

function createElement(tag: string): HTMLElement {
  return tag === "style" ? styleElement() : Object.assign(document.createElement(tag), { setAttribute });
}

export const strictDocument = new Proxy(document, {
  get(target, property): unknown {
    if (property === "createElement") return createElement;
    const value: unknown = Reflect.get(target, property);
    return typeof value === "function" ? value.bind(target) : value;
  },
});
