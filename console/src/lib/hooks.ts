import { useEffect, useState } from "react";
import { useSearchParams } from "wouter";

/** A value in the address's query, so that a link to the page keeps it. */
export function useParameter(name: string, fallback = ""): [string, (value: string) => void] {
  const [parameters, setParameters] = useSearchParams();
  const set = (value: string) => {
    const next = new URLSearchParams(location.search);
    if (value === fallback) next.delete(name);
    else next.set(name, value);
    setParameters(next, { replace: true });
  };
  return [parameters.get(name) ?? fallback, set];
}

/** The same, of a fixed set of values. Any other reads as the fallback. */
export function useChoice<T extends string>(
  name: string,
  choices: Record<T, string>,
  fallback: NoInfer<T>,
): [T, (value: T) => void] {
  const [value, set] = useParameter(name, fallback);
  return [Object.hasOwn(choices, value) ? (value as T) : fallback, set];
}

/** Follows a value once it has stopped changing. */
export function useSettled<T extends string | number>(value: T): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), 200);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

export interface Draft<T> {
  values: T;
  /** The props that tie a control to one of the values. */
  bind: <K extends keyof T>(name: K) => { value: T[K]; onChange: (value: T[K]) => void };
  set: (values: Partial<T>) => void;
}

/** What a form holds until it is sent. */
export function useDraft<T extends object>(initial: T): Draft<T> {
  const [values, setValues] = useState(initial);
  return {
    values,
    bind: (name) => ({ value: values[name], onChange: (value) => setValues((old) => ({ ...old, [name]: value })) }),
    set: (changed) => setValues((old) => ({ ...old, ...changed })),
  };
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Stint`;
  }, [title]);
}
