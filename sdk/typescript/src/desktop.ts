import type { Api } from "./api.js";
import { type CallOptions, type Cancellable, type RequestOptions, split } from "./options.js";
import type { DesktopWindow, Input, Schemas } from "./types.js";

type Action = Schemas["DesktopAction"];
type Answer = Schemas["DesktopAnswer"];
/** The fields of one action, but for those that its method takes as arguments. */
type Extra<Name extends Action["action"], Taken extends string> = Omit<
  Extract<Action, { action: Name }>,
  "action" | Taken
> &
  CallOptions;
type Button = Extra<"mouseDown", never>["button"];
type Point = readonly [x: number, y: number];

/** The screen, mouse and keyboard of a sandbox made from the `desktop` image. Pixels count from the top left. */
export class Desktop {
  readonly #api: Api;

  constructor(api: Api) {
    this.#api = api;
  }

  /** `streamUrl` is a live view, and lets whoever has it use the desktop. */
  start(
    size: Input<"POST /v1/sandboxes/{sandbox}/desktop:start"> & CallOptions = {},
    options?: RequestOptions,
  ): Promise<Schemas["DesktopStarted"]> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/desktop:start", ...split(size, options));
  }

  stop(options?: RequestOptions): Promise<Schemas["Done"]> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/desktop:stop", {}, options);
  }

  /** Wakes nothing. */
  status(options?: RequestOptions): Promise<Schemas["DesktopStatus"]> {
    return this.#api.json("GET /v1/sandboxes/{sandbox}/desktop", {}, options);
  }

  /** A PNG, unless `format` is `jpeg`. */
  screenshot(options: Input<"GET /v1/sandboxes/{sandbox}/desktop/screenshot"> & Cancellable = {}): Promise<Uint8Array> {
    return this.#api.bytes("GET /v1/sandboxes/{sandbox}/desktop/screenshot", ...split(options));
  }

  move(x: number, y: number, options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "move", x, y }, options);
  }

  /** Without a point, where the pointer is. */
  click(x?: number, y?: number, options: Extra<"click", "x" | "y"> = {}): Promise<Answer> {
    return this.#act(...split({ ...options, action: "click" as const, x, y }));
  }

  doubleClick(x?: number, y?: number, options?: CallOptions): Promise<Answer> {
    return this.click(x, y, { ...options, double: true });
  }

  rightClick(x?: number, y?: number, options?: CallOptions): Promise<Answer> {
    return this.click(x, y, { ...options, button: "right" });
  }

  mouseDown(button: Button = "left", options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "mouseDown", button }, options);
  }

  mouseUp(button: Button = "left", options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "mouseUp", button }, options);
  }

  drag(from: Point, to: Point, options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "drag", from: [...from], to: [...to] }, options);
  }

  /** In clicks of the wheel: `dy` down, and `dx` to the right. */
  scroll(dy: number, options: Extra<"scroll", "dy"> = {}): Promise<Answer> {
    return this.#act(...split({ ...options, action: "scroll" as const, dy }));
  }

  type(text: string, options: Extra<"type", "text"> = {}): Promise<Answer> {
    return this.#act(...split({ ...options, action: "type" as const, text }));
  }

  /** Key names, with `+` in a chord and spaces between presses: `"ctrl+l Return"`. */
  press(keys: string, options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "key", keys }, options);
  }

  async cursor(options?: RequestOptions): Promise<{ x: number; y: number }> {
    const { x, y } = await this.#act({ action: "cursor" }, options);
    return { x: x ?? 0, y: y ?? 0 };
  }

  async windows(options?: RequestOptions): Promise<DesktopWindow[]> {
    return (await this.#act({ action: "windows" }, options)).windows ?? [];
  }

  focus(windowId: string, options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "focus", windowId }, options);
  }

  /** Opens a page in Chromium. */
  open(url: string, options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "open", url }, options);
  }

  /** Starts a program on the desktop. */
  launch(argv: readonly string[], options?: RequestOptions): Promise<Answer> {
    return this.#act({ action: "launch", argv: [...argv] }, options);
  }

  #act(action: Action, options?: RequestOptions): Promise<Answer> {
    return this.#api.json("POST /v1/sandboxes/{sandbox}/desktop:act", action, options);
  }
}
