import type { UseQueryResult } from "@tanstack/react-query";
import type { ComponentProps } from "react";

import { Loaded } from "../../ui/Loaded";
import { Page } from "../../ui/Page";

type Props = Pick<ComponentProps<typeof Page>, "title" | "parent"> & { query: UseQueryResult };

/** The page of one thing, while it loads or if there is no such thing. */
export function Pending({ query, ...page }: Props) {
  return (
    <Page {...page}>
      <Loaded query={query}>{() => null}</Loaded>
    </Page>
  );
}
