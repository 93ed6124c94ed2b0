import { useRead } from "../../api/queries";
import type { ServerFacts } from "../../api/types";
import { useStore } from "../../lib/store";
import { type Theme, chooseTheme, theme } from "../../lib/theme";
import { PasswordForm, useSession } from "../../shell/PasswordForm";
import { Card, Fact, Facts } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Page } from "../../ui/Page";
import { Segments, optionsOf } from "../../ui/Select";
import { Ago } from "../../ui/Time";

const THEMES: Record<Theme, string> = { system: "System", light: "Light", dark: "Dark" };

export function Profile() {
  const session = useSession();
  const server = useRead<ServerFacts>("/server").data;
  const chosen = useStore(theme);
  return (
    <Page title="Profile">
      <Loaded query={session}>
        {({ person, expiresAt }) => (
          <div className="stack narrow">
            <Card>
              <Facts>
                <Fact label="Signed in as">{person.name}</Fact>
                <Fact label="Session ends">
                  <Ago at={expiresAt} />
                </Fact>
                <Fact label="Theme">
                  <Segments label="Theme" options={optionsOf(THEMES)} value={chosen} onChange={chooseTheme} />
                </Fact>
              </Facts>
            </Card>
            <Card title="Password" about="Saving one signs you out everywhere else.">
              <PasswordForm person={person} />
            </Card>
            <p className="muted small">
              Stint {server?.version} ·{" "}
              <a className="link" href="/console/LICENSES.txt" target="_blank" rel="noreferrer">
                Third-party licences
              </a>
            </p>
          </div>
        )}
      </Loaded>
    </Page>
  );
}
