import { useEffect } from "react";

import { useKeys, useRoutes } from "../../api/account";
import { useRead } from "../../api/queries";
import type { Boundary, List, ServerFacts } from "../../api/types";
import { SelectField } from "../../ui/Field";
import { Prose } from "../../ui/Notice";
import { nameOf } from "../shared/links";
import { BOUNDARIES } from "../shared/states";
import type { Stored } from "../storage/columns";

interface Props {
  value: string;
  onChange: (value: string) => void;
}

const BUILT_IN: Record<string, string> = {
  base: "A shell, Python and the usual tools.",
  full: "Adds compilers, npm and data libraries. It is built at its first use.",
  desktop: "Adds a screen and a browser. It is built at its first use.",
};

/** The built-in images, and those of the key that will own the sandbox. */
export function ImageField({ keyId, value, onChange }: Props & { keyId: string }) {
  const owner = useKeys().data?.data.find((key) => (keyId ? key.id === keyId : key.console));
  const images = useRead<List<Stored>>(useRoutes()("/storage/image", { limit: 200 })).data?.data ?? [];
  const own = images.filter(({ key, state }) => key.id === owner?.id && state === "ready");
  const options = [
    ...Object.keys(BUILT_IN).map((name) => [name, name] as const),
    ...own.map((image) => [image.id, `${nameOf(image)}@${image.version ?? 1}`] as const),
  ];
  const isOffered = options.some(([option]) => option === value);
  useEffect(() => {
    if (!isOffered) onChange("base");
  }, [isOffered, onChange]);
  return <SelectField label="Image" help={BUILT_IN[value]} options={options} value={value} onChange={onChange} />;
}

interface Offer {
  name: Boundary;
  available: boolean;
  emulated: boolean;
  reason: string | null;
}

const WALLS: Record<Boundary, string> = {
  container: "The fastest. It shares the host's kernel.",
  gvisor: "A kernel in user space stands between it and the host.",
  microvm: "A virtual machine with a kernel of its own.",
};

export function BoundaryField({ value, onChange }: Props) {
  const usual = useRead<ServerFacts>("/server").data?.defaultBoundary;
  const offers = useRead<List<Offer>>("/boundaries").data?.data ?? [];
  const remark = ({ available, emulated }: Offer) => (!available ? " (unavailable)" : emulated ? " (emulated)" : "");
  const chosen = offers.find(({ name }) => name === value);
  const help = chosen?.emulated
    ? "Without KVM it is slow, and no security boundary."
    : chosen
      ? (chosen.reason ?? WALLS[chosen.name])
      : "The key's policy may demand a stronger one.";
  return (
    <SelectField
      label="Boundary"
      help={<Prose text={help} />}
      options={[
        ["", usual ? `Default: ${BOUNDARIES[usual]}` : "Default"],
        ...offers.map((offer) => [offer.name, BOUNDARIES[offer.name] + remark(offer)] as const),
      ]}
      value={value}
      onChange={onChange}
    />
  );
}
