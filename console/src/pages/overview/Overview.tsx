import { Link } from "wouter";

import { useRoutes } from "../../api/account";
import { STEADY, useRead } from "../../api/queries";
import type { Overview as Figures } from "../../api/types";
import { SpendChart, SpendLegend, totalOf } from "../../charts/SpendChart";
import { count } from "../../lib/format";
import { useChoice } from "../../lib/hooks";
import { Card, Stat, Stats } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { BriefMoney } from "../../ui/Money";
import { Notice } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { Segments, optionsOf } from "../../ui/Select";
import { runwayOf } from "../account/Credit";
import { sizeOf } from "../shared/states";
import { FirstSteps } from "./FirstSteps";
import { TopKeys, TopLabels } from "./Rankings";
import { RunningNow } from "./RunningNow";
import { Warnings } from "./Warnings";

const PERIODS = { "7": "7 days", "30": "30 days", "90": "90 days" };

export function Overview() {
  const [days, setDays] = useChoice("days", PERIODS, "30");
  const query = useRead<Figures>(useRoutes()("/overview", { days }), { every: STEADY, keep: true });
  return (
    <Page
      title="Overview"
      actions={<Segments label="Period" options={optionsOf(PERIODS)} value={days} onChange={setDays} />}
    >
      <Loaded query={query}>
        {(figures) => (
          <>
            <Warnings warnings={figures.warnings} credit={figures.account.credit} />
            {figures.catchingUp && (
              <Notice tone="info" title="Earlier usage is still being added up, so these totals are low." />
            )}
            <Headline figures={figures} />
            {Number(figures.totalMicros) === 0 && figures.account.kept === 0 ? (
              <FirstSteps />
            ) : (
              <>
                <Card
                  title="Spend per day"
                  about="By product, in UTC days"
                  actions={<SpendLegend days={figures.days} />}
                >
                  <SpendChart days={figures.days} />
                </Card>
                <div className="halves">
                  <TopKeys figures={figures} />
                  <TopLabels figures={figures} />
                </div>
                <RunningNow />
              </>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Headline({ figures: { now, days, totalMicros, idleSavedMicros, account } }: { figures: Figures }) {
  const today = days.at(-1);
  const { credit } = account;
  return (
    <Stats>
      <Stat label="Running now" note={now.running > 0 ? sizeOf(now) : `${count(now.paused)} paused`}>
        <Link to="/sandboxes?show=running">{count(now.running)}</Link>
      </Stat>
      <Stat
        label="Spent today"
        note={
          <>
            <BriefMoney micros={now.hourlyMicros} /> an hour now
          </>
        }
      >
        <BriefMoney micros={today ? totalOf(today) : 0} />
      </Stat>
      <Stat
        label={`Spent in ${days.length} days`}
        note={
          <>
            <BriefMoney micros={BigInt(totalMicros) / BigInt(days.length)} /> a day
          </>
        }
      >
        <BriefMoney micros={totalMicros} />
      </Stat>
      <Stat label="Saved by idle pause" note="Had they kept running">
        <BriefMoney micros={idleSavedMicros} />
      </Stat>
      <Stat
        label="Credit runway"
        note={
          credit ? (
            <>
              <BriefMoney micros={credit.availableMicros} /> left
            </>
          ) : (
            "Not prepaid"
          )
        }
      >
        <Link to="/credit">{runwayOf(credit)}</Link>
      </Stat>
    </Stats>
  );
}
