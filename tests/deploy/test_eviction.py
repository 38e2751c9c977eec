"""`evict: true` with the shipped access, policy and budget, before a real API server and controller manager."""

import json
import threading

import pytest

from harness.cluster import PODS, Cluster, as_in_a_pod, write_account
from harness.contrib import rendered
from harness.sandbox import Sandbox
from harness.waiting import wait_for
from harness.watchdog import Watchdog

REPLICAS = 20
READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
BOOT_SECONDS = 0.3

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("cluster")) as sandbox:
        cluster = Cluster(sandbox)
        cluster.start_controllers()
        things = rendered("evict")
        things["Deployment"]["spec"]["replicas"] = REPLICAS
        things["Deployment"]["spec"]["template"]["spec"]["nodeName"] = "node"
        cluster.kubectl("create", "-f-", given={"apiVersion": "v1", "kind": "List", "items": list(things.values())})
        wait_for(lambda: len(replicas(cluster)) == REPLICAS, "the ReplicaSet", 240)
        for pod in replicas(cluster):
            cluster.call("PATCH", f"{PODS}/{name_of(pod)}/status", READY)
        token = cluster.token_of(replicas(cluster)[0])
        wait_for(lambda: "only itself" in try_out(cluster, token, "another"), "the policy to be in force")
        yield cluster


def name_of(pod):
    return pod["metadata"]["name"]


def replicas(cluster):
    return cluster.call("GET", f"{PODS}?labelSelector=watchdog-sidecar")["items"]


def try_out(cluster, token, name):
    """The answer to an eviction that changes nothing."""
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return cluster.open("POST", f"{PODS}/{name}/eviction?dryRun=All", body, token).read().decode()


def spare_pod(cluster, name, account="default"):
    """One that no budget covers."""
    spec = {**replicas(cluster)[0]["spec"], "serviceAccountName": account, "serviceAccount": account}
    return cluster.call("POST", PODS, {"metadata": {"name": name}, "spec": spec})


def start_pod(sandbox, cluster, name, token):
    """A lone worker that is over its limit, and its watchdog."""
    title = f"{sandbox.token}-{name}"
    worker = sandbox.start([title, "3600"], executable="sleep")
    account = write_account(sandbox.folder / name, token, cluster.certificate)
    pools = {"jobs": {"match": {"cmdline": f"^{title} "}, "max_age": "1s", "boot_time": "1s", "evict": True}}
    prefix = as_in_a_pod(account, name, "127.0.0.1", cluster.port)
    return worker, Watchdog(sandbox, pools, prefix=prefix, interval="1s")


def test_a_fleet_is_replaced_within_its_budget(sandbox, cluster):
    listing = cluster.call("GET", f"{PODS}?labelSelector=watchdog-sidecar")
    old = {name_of(pod): start_pod(sandbox, cluster, name_of(pod), cluster.token_of(pod)) for pod in listing["items"]}
    serving, fewest, grace_periods = set(old), REPLICAS, set()
    changes = f"{PODS}?watch=1&labelSelector=watchdog-sidecar&resourceVersion={listing['metadata']['resourceVersion']}"
    # This loop stands in for the kubelet, and sees every state that the fleet passes through.
    for change in map(json.loads, cluster.open("GET", changes)):
        name, metadata = name_of(change["object"]), change["object"]["metadata"]
        if change["type"] == "ADDED":
            threading.Timer(BOOT_SECONDS, cluster.call, ["PATCH", f"{PODS}/{name}/status", READY]).start()
        elif "deletionTimestamp" not in metadata:
            serving.add(name)
        elif name in serving:
            serving.remove(name)
            grace_periods.add(metadata["deletionGracePeriodSeconds"])
            worker, watchdog = old.pop(name)
            watchdog.wait_log("evicted the pod")
            assert watchdog.metric("recycles_total") == 1 and watchdog.metric("signals_total") == 0
            worker.terminate()
            assert watchdog.stop() == 0
            cluster.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        fewest = min(fewest, len(serving))
        if not old and len(serving) == REPLICAS:
            break
    assert not old and fewest == REPLICAS - 1
    assert grace_periods == {3635}
    assert "holding recycles: the pod was not evicted: its PodDisruptionBudget allows no more" in watchdog.log


def test_one_that_tries_anothers_pod_is_refused(sandbox, cluster):
    own, _ = spare_pod(cluster, "own"), spare_pod(cluster, "other")
    worker, watchdog = start_pod(sandbox, cluster, "other", cluster.token_of(own))
    watchdog.wait_log("an admission policy forbids it .*a pod may evict only itself.*POD_NAME, other,")
    assert watchdog.metric("pool_held", cause="eviction") == 1
    assert worker.poll() is None
    assert "deletionTimestamp" not in cluster.call("GET", f"{PODS}/other")["metadata"]


def test_the_role_allows_nothing_else_and_the_policy_spares_others(cluster):
    token = cluster.token_of(spare_pod(cluster, "limited"))
    for method in ("GET", "DELETE"):
        assert cluster.open(method, f"{PODS}/limited", token=token).status == 403
    assert "only itself" in try_out(cluster, cluster.kubectl("create", "token", "default").strip(), "limited")
    assert "Success" in try_out(cluster, None, "limited")

    cluster.kubectl("create", "serviceaccount", "autoscaler")
    cluster.kubectl("create", "role", "drain", "--verb=create", "--resource=pods/eviction")
    cluster.kubectl("create", "rolebinding", "drain", "--role=drain", "--serviceaccount=shop:autoscaler")
    token = cluster.token_of(spare_pod(cluster, "autoscaler", "autoscaler"))
    wait_for(lambda: "Success" in try_out(cluster, token, "limited"), "another's eviction to be let through")


def test_a_missing_role_is_named_and_a_new_token_is_used(sandbox, cluster):
    cluster.kubectl("create", "serviceaccount", "unbound")
    pod = spare_pod(cluster, "unbound", "unbound")
    _, watchdog = start_pod(sandbox, cluster, "unbound", "expired")
    watchdog.wait_log("refuses the token")
    write_account(sandbox.folder / "unbound", cluster.token_of(pod), cluster.certificate)
    watchdog.wait_log("RBAC forbids it .*system:serviceaccount:shop:unbound.* create pods/eviction")


def test_a_pod_that_is_terminating_already_gets_no_longer(sandbox, cluster):
    token = cluster.token_of(spare_pod(cluster, "leaving"))
    cluster.call("DELETE", f"{PODS}/leaving", {"gracePeriodSeconds": 300})
    start_pod(sandbox, cluster, "leaving", token)[1].wait_log("evicted the pod")
    assert cluster.call("GET", f"{PODS}/leaving")["metadata"]["deletionGracePeriodSeconds"] == 300
