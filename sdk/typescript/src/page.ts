export interface PageData<T> {
  data: T[];
  nextCursor?: string | null;
}

type Fetch<T> = (cursor: string | undefined) => Promise<PageData<T>>;

/** One page of a list. `for await` walks it and every later one. */
export class Page<T> implements AsyncIterable<T> {
  readonly data: T[];
  readonly nextCursor: string | null;
  readonly #fetch: Fetch<T>;

  constructor({ data, nextCursor }: PageData<T>, fetch: Fetch<T>) {
    this.data = data;
    this.nextCursor = nextCursor ?? null;
    this.#fetch = fetch;
  }

  get hasMore(): boolean {
    return this.nextCursor !== null;
  }

  async next(): Promise<Page<T> | null> {
    return this.nextCursor === null ? null : new Page(await this.#fetch(this.nextCursor), this.#fetch);
  }

  /** The items of this page and every later one, up to `limit`. */
  async toArray(limit = Infinity): Promise<T[]> {
    const items: T[] = [];
    for await (const item of this) if (items.push(item) >= limit) break;
    return items.slice(0, limit);
  }

  /** The Python SDK's name for `next`. */
  nextPage(): Promise<Page<T> | null> {
    return this.next();
  }

  /** The Python SDK's name for `toArray`. */
  toList(limit?: number): Promise<T[]> {
    return this.toArray(limit);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T> {
    yield* this.data;
    for (let page = await this.next(); page; page = await page.next()) yield* page.data;
  }
}

/** `await` it for the first page, or `for await` it for every item. */
export type Listing<T> = Promise<Page<T>> & AsyncIterable<T> & Pick<Page<T>, "toArray" | "toList">;

export function listing<T>(fetch: Fetch<T>, from?: string | null): Listing<T> {
  const first = fetch(from ?? undefined).then((page) => new Page(page, fetch));
  const toArray = async (limit?: number) => (await first).toArray(limit);
  return Object.assign(first, {
    toArray,
    toList: toArray,
    async *[Symbol.asyncIterator]() {
      yield* await first;
    },
  });
}
