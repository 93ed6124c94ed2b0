import { ChevronDown } from "lucide-react";
import { useId } from "react";

export interface SelectProps<T extends string> {
  value: T;
  onChange: (value: T) => void;
  options: (readonly [value: T, title: string])[];
  id?: string;
  required?: boolean;
  "aria-label"?: string;
}

export function optionsOf<T extends string>(titles: Record<T, string>): [T, string][] {
  return Object.entries(titles) as [T, string][];
}

export function Select<T extends string>({ options, onChange, ...select }: SelectProps<T>) {
  return (
    <div className="select">
      <select onChange={(event) => onChange(event.target.value as T)} {...select}>
        {options.map(([value, title]) => (
          <option key={value} value={value}>
            {title}
          </option>
        ))}
      </select>
      <ChevronDown />
    </div>
  );
}

/** A choice among a few, all in view. They are radio buttons, so the arrow keys work. */
export function Segments<T extends string>({ label, options, value, onChange }: SelectProps<T> & { label: string }) {
  const name = useId();
  return (
    <div className="segments" role="radiogroup" aria-label={label}>
      {options.map(([option, title]) => (
        <label key={option}>
          {title}
          <input type="radio" name={name} checked={option === value} onChange={() => onChange(option)} />
        </label>
      ))}
    </div>
  );
}
