const WIDTH = 8;

/** Runs `work` on the items, eight at a time. After a failure it starts no more, waits for the rest, and throws. */
export async function inParallel<T>(
  items: AsyncIterable<T> | Iterable<T>,
  work: (item: T, index: number) => Promise<unknown>,
): Promise<void> {
  const running = new Set<Promise<unknown>>();
  const failures: unknown[] = [];
  let index = 0;
  try {
    for await (const item of items) {
      const task: Promise<unknown> = work(item, index++)
        .catch((error: unknown) => failures.push(error))
        .finally(() => running.delete(task));
      if (running.add(task).size >= WIDTH) await Promise.race(running);
      if (failures.length > 0) break;
    }
  } finally {
    await Promise.all(running);
  }
  if (failures.length > 0) throw failures[0];
}
