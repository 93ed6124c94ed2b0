import { Component, type ReactNode } from "react";

import { Button } from "../ui/Button";
import { Notice } from "../ui/Notice";

/** Keeps the navigation alive when a page throws, as one may after the server is upgraded beneath it. */
export class CrashGuard extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    if (!this.state.error) return this.props.children;
    const reload = <Button onClick={() => location.reload()}>Reload</Button>;
    return (
      <div className="page">
        <Notice tone="bad" role="alert" title="This page could not be shown." actions={reload}>
          {this.state.error.message}
        </Notice>
      </div>
    );
  }
}
