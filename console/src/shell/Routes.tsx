import { Compass } from "lucide-react";
import { Route, Switch } from "wouter";

import { AccountLimits } from "../pages/account/AccountLimits";
import { Credit } from "../pages/account/Credit";
import { Profile } from "../pages/account/Profile";
import { Usage } from "../pages/account/Usage";
import { Audit } from "../pages/activity/Audit";
import { Events } from "../pages/activity/Events";
import { Budgets } from "../pages/keys/Budgets";
import { KeyPage } from "../pages/keys/KeyPage";
import { Keys } from "../pages/keys/Keys";
import { NewKey } from "../pages/keys/NewKey";
import { Overview } from "../pages/overview/Overview";
import { SandboxPage } from "../pages/sandbox/SandboxPage";
import { NewSandbox } from "../pages/sandboxes/NewSandbox";
import { Sandboxes } from "../pages/sandboxes/Sandboxes";
import { Storage } from "../pages/storage/Storage";
import { WebhookPage } from "../pages/webhooks/WebhookPage";
import { Webhooks } from "../pages/webhooks/Webhooks";
import { LinkButton } from "../ui/Button";
import { Card } from "../ui/Card";
import { Empty } from "../ui/Empty";
import { Page } from "../ui/Page";

/** An id from the address goes into the path of a request, where it must stay one segment. */
const segment = encodeURIComponent;

export function Routes() {
  return (
    <Switch>
      <Route path="/" component={Overview} />
      <Route path="/sandboxes" component={Sandboxes} />
      <Route path="/sandboxes/new" component={NewSandbox} />
      <Route path="/sandboxes/:id/:tab?">{({ id, tab }) => <SandboxPage id={segment(id)} tab={tab} />}</Route>
      <Route path="/storage/:tab?">{({ tab }) => <Storage tab={tab} />}</Route>
      <Route path="/usage" component={Usage} />
      <Route path="/keys" component={Keys} />
      <Route path="/keys/new" component={NewKey} />
      <Route path="/keys/:id">{({ id }) => <KeyPage id={segment(id)} />}</Route>
      <Route path="/budgets" component={Budgets} />
      <Route path="/credit" component={Credit} />
      <Route path="/limits" component={AccountLimits} />
      <Route path="/events" component={Events} />
      <Route path="/webhooks" component={Webhooks} />
      <Route path="/webhooks/:id">{({ id }) => <WebhookPage id={segment(id)} />}</Route>
      <Route path="/audit" component={Audit} />
      <Route path="/profile" component={Profile} />
      <Route>
        <Page title="Not found">
          <Card flush>
            <Empty
              icon={Compass}
              title="There is no such page"
              action={<LinkButton to="/">Go to the overview</LinkButton>}
            />
          </Card>
        </Page>
      </Route>
    </Switch>
  );
}
