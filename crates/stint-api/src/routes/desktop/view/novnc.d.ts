// What the live view uses of noVNC, which the desktop image holds.
declare module "novnc" {
  export default class RFB extends EventTarget {
    constructor(target: HTMLElement, channel: WebSocket);
    scaleViewport: boolean;
    viewOnly: boolean;
    background: string;
  }
}
