import { type ComponentProps, type ReactNode, useId } from "react";

import { DOLLARS_PATTERN } from "../lib/money";
import { Select, type SelectProps } from "./Select";

interface Described {
  label: string;
  help?: ReactNode;
}

interface Bound<T> {
  value: T;
  onChange: (value: T) => void;
}

interface Ids {
  id: string;
  "aria-describedby"?: string;
}

function Field({ label, help, children }: Described & { children: (ids: Ids) => ReactNode }) {
  const id = useId();
  return (
    <div className="field">
      <label className="field-label" htmlFor={id}>
        {label}
      </label>
      {children({ id, "aria-describedby": help ? `${id}-help` : undefined })}
      {help && (
        <p className="field-help" id={`${id}-help`}>
          {help}
        </p>
      )}
    </div>
  );
}

type TextProps = Described & Bound<string> & Omit<ComponentProps<"input">, "value" | "onChange"> & { unit?: string };

export function TextField({ label, help, unit, onChange, ...input }: TextProps) {
  return (
    <Field label={label} help={help}>
      {(ids) => (
        <div className={unit && "with-unit"}>
          <input
            className="input"
            autoComplete="off"
            autoCapitalize="off"
            spellCheck={false}
            onChange={(event) => onChange(event.target.value)}
            {...ids}
            {...input}
          />
          {unit && <span>{unit}</span>}
        </div>
      )}
    </Field>
  );
}

/** Checks only the form. The server knows the range, and names it. */
export function WholeField(props: TextProps) {
  return <TextField inputMode="numeric" pattern="\s*\d{1,9}\s*" title="A whole number" {...props} />;
}

export function wholeOrNull(text: string): number | null {
  return text.trim() ? Number(text) : null;
}

export function MoneyField(props: TextProps) {
  const title = "Dollars with up to six decimals, such as 2.50";
  return <TextField inputMode="decimal" unit="USD" pattern={DOLLARS_PATTERN} title={title} {...props} />;
}

type LinesProps = Described & Bound<string> & { placeholder?: string; required?: boolean };

export function LinesField({ label, help, onChange, ...area }: LinesProps) {
  return (
    <Field label={label} help={help}>
      {(ids) => (
        <textarea
          className="input"
          rows={3}
          autoCapitalize="off"
          spellCheck={false}
          onChange={(event) => onChange(event.target.value)}
          {...ids}
          {...area}
        />
      )}
    </Field>
  );
}

export function SelectField<T extends string>({ label, help, ...select }: Described & SelectProps<T>) {
  return (
    <Field label={label} help={help}>
      {(ids) => <Select {...ids} {...select} />}
    </Field>
  );
}

export function Switch({ label, help, value, onChange }: Described & Bound<boolean>) {
  const id = useId();
  return (
    <div className="switch">
      <input
        id={id}
        type="checkbox"
        role="switch"
        aria-describedby={help ? `${id}-help` : undefined}
        checked={value}
        onChange={(event) => onChange(event.target.checked)}
      />
      <div>
        <label className="field-label" htmlFor={id}>
          {label}
        </label>
        {help && (
          <p className="field-help" id={`${id}-help`}>
            {help}
          </p>
        )}
      </div>
    </div>
  );
}
