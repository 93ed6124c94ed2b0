import { moment, relative } from "../lib/format";
import { createStore, useStore } from "../lib/store";

const ticks = createStore(0);
setInterval(() => {
  if (!document.hidden) ticks.set(ticks.get() + 1);
}, 20_000);

export function Ago({ at }: { at: string }) {
  useStore(ticks);
  return (
    <time dateTime={at} title={moment(at)} className="nowrap">
      {relative(Date.parse(at), Date.now())}
    </time>
  );
}

/** In the browser's time zone. */
export function Moment({ at }: { at: string }) {
  return (
    <time dateTime={at} title={at} className="moment">
      {moment(at)}
    </time>
  );
}
