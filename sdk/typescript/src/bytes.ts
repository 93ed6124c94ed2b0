export const MIB = 1 << 20;

export function toBytes(data: string | Uint8Array): Uint8Array {
  return typeof data === "string" ? Buffer.from(data) : data;
}

export function toBase64(data: Uint8Array): string {
  return Buffer.from(data.buffer, data.byteOffset, data.length).toString("base64");
}

/** A plain array with memory of its own, which a pooled `Buffer` is not. */
export function concat(parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}

export async function collect(source: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  const parts = [];
  for await (const part of source) parts.push(part);
  return concat(parts);
}

export type ByteSource = AsyncIterable<Uint8Array> | Iterable<Uint8Array>;

/** Reads exact counts of bytes from a source that comes in pieces of any size. */
export class ByteReader {
  readonly #source: AsyncGenerator<Uint8Array, void>;
  #rest: Uint8Array = new Uint8Array();

  constructor(source: ByteSource) {
    this.#source = (async function* () {
      yield* source;
    })();
  }

  /** The next `count` bytes as they come, or fewer if the source ends. */
  async *pieces(count: number): AsyncGenerator<Uint8Array> {
    while (count > 0) {
      if (this.#rest.length === 0) {
        const next = await this.#source.next();
        if (next.done) return;
        this.#rest = next.value;
      }
      const piece = this.#rest.subarray(0, count);
      this.#rest = this.#rest.subarray(piece.length);
      count -= piece.length;
      yield piece;
    }
  }

  read(count: number): Promise<Uint8Array> {
    return collect(this.pieces(count));
  }

  async close(): Promise<void> {
    await this.#source.return();
  }
}

/** The source in chunks of `size`, but for a shorter last one. */
export async function* chunked(source: ByteSource, size: number): AsyncGenerator<Uint8Array> {
  const reader = new ByteReader(source);
  try {
    for (let chunk; (chunk = await reader.read(size)).length > 0; ) yield chunk;
  } finally {
    await reader.close();
  }
}
