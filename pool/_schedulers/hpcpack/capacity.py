"""How many workers fit now. The API does not say how full a node is, so only idle ones count."""

from urllib.parse import quote

from pool._config.options import Options
from pool._schedulers import sizing
from pool._schedulers.base import Plan
from pool._schedulers.commands import UnreadableError, reading
from pool._schedulers.hpcpack.rest import RefusedError, Server
from pool._schedulers.sizing import settle_among

_RUNNING = {"$filter": "JobState eq Running"}


def settle_on_idle_nodes(server: Server, options: Options) -> Plan:
    """Fix the size of MIN:MAX. Where the nodes cannot be listed, it is MIN."""
    try:
        try:
            idle = _idle_nodes(server, options.queue)
        except RefusedError as error:
            if error.code != 404:
                raise
            idle = _idle_nodes_in_2016(server, options.queue)
    except RefusedError as error:
        return sizing.settle_uncounted(options, f"the nodes cannot be listed ({error})")
    except UnreadableError as error:
        return sizing.settle_uncounted(options, error.seen)
    cores = [count for name, count in idle.items() if not options.hosts or name in options.hosts]
    return settle_among(options, cores, "HPC Pack")


def _idle_nodes(server: Server, group: str | None) -> dict[str, int]:
    """Count the cores of each idle node, by name."""
    query = {"state": "Online"} | ({"group": group} if group else {})
    online = server.call("GET", "/cluster/nodes", **query)
    ids = ",".join(job["Id"] for job in server.rows("/jobs", "Id", **_RUNNING))
    in_use = server.call("GET", "/cluster/nodes", jobs=ids) if ids else []
    with reading("HPC Pack", online):
        busy = {node["Name"] for node in in_use}
        return {node["Name"]: int(node["Cores"]) for node in online if node["Name"] not in busy}


def _idle_nodes_in_2016(server: Server, group: str | None) -> dict[str, int]:
    """Count them in HPC Pack 2016, which has /nodes in place of /cluster/nodes."""
    online = list(server.rows("/nodes", "Name", "NumCores", **{"$filter": "NodeState eq Online"}))
    members = server.call("GET", f"/nodes/groups/{quote(group, safe='')}") if group else None
    running = server.rows("/jobs", "AllocatedNodes", **_RUNNING)
    busy = {name.strip() for job in running for name in job["AllocatedNodes"].split(",")}
    with reading("HPC Pack", online):
        return {
            node["Name"]: int(node["NumCores"])
            for node in online
            if node["Name"] not in busy and (members is None or node["Name"] in members)
        }
