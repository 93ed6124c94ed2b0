import type { NetworkRules } from "../../api/types";
import { entries } from "../../lib/format";
import { LinesField, SelectField } from "../../ui/Field";

/** `unset` leaves the rules to the default. */
type Reach = "unset" | "open" | "listed" | "closed";

export interface NetworkDraft {
  reach: Reach;
  allow: string;
  deny: string;
  connect: string;
}

export function draftOfNetwork(rules: NetworkRules | null): NetworkDraft {
  if (!rules) return { reach: "unset", allow: "", deny: "", connect: "" };
  const { internet, allow, deny, connect } = rules;
  const reach = allow.length > 0 ? "listed" : internet ? "open" : "closed";
  return { reach, allow: allow.join("\n"), deny: deny.join("\n"), connect: connect.join("\n") };
}

export function networkOf({ reach, allow, deny, connect }: NetworkDraft): NetworkRules | null {
  if (reach === "unset") return null;
  if (reach === "closed") return { internet: false, allow: [], deny: [], connect: [] };
  const listed = reach === "listed" ? entries(allow) : [];
  // An empty list must close the network, where the API would read it as no restriction.
  return {
    internet: reach === "open" || listed.length > 0,
    allow: listed,
    deny: entries(deny),
    connect: entries(connect),
  };
}

interface Props {
  label: string;
  /** The title of setting no rules, if that is a choice. */
  unset?: string;
  value: NetworkDraft;
  onChange: (value: NetworkDraft) => void;
}

export function NetworkFields({ label, unset, value, onChange }: Props) {
  const bind = <K extends keyof NetworkDraft>(name: K) => ({
    value: value[name],
    onChange: (changed: NetworkDraft[K]) => onChange({ ...value, [name]: changed }),
  });
  const options: [Reach, string][] = [
    ["open", "The whole internet"],
    ["listed", "Only the hosts that I list"],
    ["closed", "No network"],
  ];
  return (
    <>
      <SelectField<Reach> label={label} options={unset ? [["unset", unset], ...options] : options} {...bind("reach")} />
      {(value.reach === "open" || value.reach === "listed") && (
        <div className="fields">
          {value.reach === "listed" && (
            <LinesField
              label="Allowed hosts"
              help="Names, *.domains, addresses or ranges."
              placeholder={"example.com\n*.example.com"}
              required
              {...bind("allow")}
            />
          )}
          <LinesField label="Denied hosts" help="These win over all else." {...bind("deny")} />
          {(value.reach === "listed" || value.connect) && (
            <LinesField label="Single ports" help="Each as host:port." {...bind("connect")} />
          )}
        </div>
      )}
    </>
  );
}
