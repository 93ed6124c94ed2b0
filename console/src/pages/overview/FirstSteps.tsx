import { KeyRound } from "lucide-react";
import { Link } from "wouter";

import { LinkButton } from "../../ui/Button";
import { Card } from "../../ui/Card";
import { Code } from "../../ui/Code";
import { FIRST_SANDBOX, environmentFor } from "../shared/snippets";

export function FirstSteps() {
  return (
    <Card title="Run your first sandbox" about="Its cost will show here as it runs.">
      <ol className="steps">
        <li>
          <h3>Make a key with a daily limit</h3>
          <p className="muted">An agent that holds the key cannot raise the limit.</p>
          <div>
            <LinkButton to="/keys/new" variant="primary" icon={KeyRound}>
              Create a key
            </LinkButton>
          </div>
        </li>
        <li>
          <h3>Point the SDK at this server</h3>
          <Code text={`pip install withruntime==0.35.0\n${environmentFor("YOUR_KEY")}`} />
        </li>
        <li>
          <h3>Run a command</h3>
          <Code text={FIRST_SANDBOX} />
          <p className="muted">
            Or{" "}
            <Link to="/sandboxes/new" className="link">
              create a sandbox here
            </Link>{" "}
            and use its terminal.
          </p>
        </li>
      </ol>
    </Card>
  );
}
