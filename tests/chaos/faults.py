"""Each fault blocks until it has ended."""

import signal
import time
from functools import partial

from devicegate_broker.leases import LEASE_SECONDS
from tests.support.programs import wait_for


def _pause(process, seconds):
    process.signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.signal(signal.SIGCONT)


def _restart_store(group):
    primary = group.primary
    primary.kill()
    primary.start()


def _fail_over(group, kill):
    """It has ended when Sentinel names the new primary."""
    old = group.primary
    if kill:
        old.kill()
    else:
        group.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", "farm")
    wait_for(lambda: group.primary is not old, 60)


def heal(group):
    for server in group.servers:
        if server.process.poll() is not None:
            server.start()
    wait_for(group.settled, 90)


def one_round(gateway, group, random, short):
    """Names and faults. The fail-over is last, because the group then takes long to be ready for another."""
    faults = [("restart Valkey", partial(_restart_store, group))]
    for replicas in (gateway.edges, gateway.authzs, gateway.brokers):
        service = replicas[0].service
        seconds = 1 if short and service != "broker" else LEASE_SECONDS + random.uniform(0.2, 1)
        faults.append((f"kill -9 {service}", random.choice(replicas).restart))
        faults.append((f"SIGSTOP {service}", partial(_pause, random.choice(replicas), seconds)))
    random.shuffle(faults)
    faults.append(("fail-over from a dead Valkey", partial(_fail_over, group, kill=True)))
    return faults if short else [*faults, ("fail-over from a live Valkey", partial(_fail_over, group, kill=False))]
