import { useKeys } from "../../api/account";
import { SelectField } from "../../ui/Field";
import { Select } from "../../ui/Select";

interface Props {
  value: string;
  onChange: (keyId: string) => void;
}

export function KeyFilter(props: Props) {
  const keys = useKeys().data?.data ?? [];
  const options = keys.map(({ id, name, revokedAt }) => [id, revokedAt ? `${name} (revoked)` : name] as const);
  return <Select aria-label="Key" options={[["", "Any key"], ...options]} {...props} />;
}

/** Chooses among the keys that can make things. `none` is the title of choosing no key. */
export function KeyField({ none, ...props }: Props & { label: string; help: string; none: string }) {
  const keys = useKeys().data?.data ?? [];
  const able = keys.filter((key) => !key.console && !key.revokedAt && !key.readOnly);
  return <SelectField options={[["", none], ...able.map(({ id, name }) => [id, name] as const)]} {...props} />;
}
