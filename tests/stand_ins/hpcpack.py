"""HPC Pack's REST API over TLS, after Microsoft's API description. Its nodes run Linux."""

import base64
import json
import re
import signal
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.stand_ins import machine as m

USER, PASSWORD = "LAB\\ada", "pässword: 'it' 100%"
_SIZES = r"UnitType|(Min|Max)(Core|Node|Gpu)s|Name"
_JOB = _SIZES + (
    "|AutoCalculateM(in|ax)|FailOnTaskFailure|SingleNode|MinCoresPerNode|RuntimeSeconds|Project"
    "|NodeGroups|RequestedNodes|ExpandedPriority|EstimatedProcessMemory|JobTemplate|IsExclusive"
)
_LARGEST_PAGE = 10  # a server may give fewer rows than were asked for


class Refusal(Exception):
    """Takes the HTTP status and the message."""


def processes(machine, job):
    for index, (task, chunk) in enumerate(zip(job["tasks"], job["grant"], strict=True)):
        env = {"CCP_JOBID": job["id"], "CCP_TASKID": str(index + 1), "STAND_IN_NODE": chunk["node"]}
        if task["UnitType"] == "Gpu":
            env["CCP_GPUIDS"] = " ".join(map(str, chunk["gpus"]))
        yield ["/bin/bash", "-c", task["CommandLine"]], env, machine.folder / f"{job['id']}.{index}"


def _read(body, allowed):
    properties = {pair["Name"]: pair["Value"] for pair in body or ()}
    for name, value in properties.items():
        if not re.fullmatch(allowed, name) or not isinstance(value, str):
            raise Refusal(400, f"The property {name} is not valid.")
    return properties


def _pairs(facts, query):
    names = query["properties"].split(",") if "properties" in query else facts
    if unknown := set(names) - set(facts):
        raise Refusal(400, f"Unknown properties: {unknown}")
    return [{"Name": name, "Value": facts[name]} for name in names]


def _page(rows, query):
    start = int(query.get("queryId", 0))
    end = start + min(int(query.get("rowsPerRead", 10)), _LARGEST_PAGE)
    more = {"X-MS-Continuation-QueryId": str(end)} if end < len(rows) else {}
    return [{"Properties": _pairs(row, query)} for row in rows[start:end]], more


def _describe(job):
    state, error = job["state"].capitalize(), job.get("error", "")
    if job["why"]:
        state = "Canceled" if job["state"] == "ended" else "Canceling"
        error = "The job exceeded its run time." if job["why"] == "time" else error
    elif job["state"] == "ended":
        state = "Failed" if error or any(job["codes"]) else "Finished"
        error = error or "A task failed, and FailOnTaskFailure is set." * any(job["codes"])
    until = datetime.fromisoformat(job.get("until", "0001-01-01"))
    return {
        "RuntimeSeconds": "0",
        "Project": "",
        **job["properties"],
        "Id": job["id"],
        "State": state,
        "ErrorMessage": error,
        "AllocatedNodes": ",".join(chunk["node"] for chunk in job.get("grant", ())),
        "ExpandedPriority": str(job["priority"]),
        "PendingReason": "Not enough available cores" if state == "Queued" else "None",
        "HoldUntil": f"{until.day}/{until.month}/{until.year:04} 00:00:00",
    }


def _allow_priority(job, number):
    """The template Fixed makes the priority read-only, and Default stops at AboveNormal."""
    if job["properties"].get("JobTemplate") == "Fixed":
        return 2000
    if not 0 <= number <= 3000:
        raise Refusal(400, "The value of property ExpandedPriority is out of the template's range.")
    return number


def _validate(job):
    asked = job["properties"]
    unit = asked["UnitType"]
    sizes = [int(task[f"Min{unit}s"]) for task in job["tasks"]]
    chunk = {"Core": lambda n: (n, 0), "Gpu": lambda n: (0, n), "Node": lambda n: (m.CORES, 0)}
    job.update(chunks=[chunk[unit](size) for size in sizes], state="queued")
    job["limit"] = int(asked.get("RuntimeSeconds", 0))
    try:
        job["priority"] = _allow_priority(job, job["priority"])
        if asked.get("NodeGroups", "LinuxNodes") != "LinuxNodes":
            raise Refusal(400, f"The node group {asked['NodeGroups']} does not exist.")
        if sum(sizes) != int(asked[f"Min{unit}s"]) or not m.place(job, m.free()):
            raise Refusal(400, f"The job requires more {unit.lower()}s than the cluster has.")
    except Refusal as refusal:
        job.update(state="ended", error=refusal.args[1])


def _tasks(machine, job):
    for index, task in enumerate(job["tasks"]):
        log, code = machine.folder / f"{job['id']}.{index}", (job["codes"][index:] or [None])[0]
        yield task | {
            "Output": log.read_text()[-4000:] if log.exists() else None,
            "ExitCode": "" if code is None else str(code),
            "ErrorMessage": f"Task failed during execution with exit code {code}." if code else "",
        }


def _about_job(machine, job, route, query, body):
    editable = job["state"] == "configuring"
    match route:
        case "GET", "":
            answer = _pairs(_describe(job), query)
            if job["state"] == "validating":  # lasts long enough to be seen once
                _validate(job)
            return answer, {}
        case "GET", "/tasks":
            return _page(list(_tasks(machine, job)), query)
        case "POST", "/tasks" if editable:
            job["tasks"].append(_read(body, f"{_SIZES}|CommandLine|IsRerunnable"))
            return len(job["tasks"]), {}
        case "POST", "/envVariables" if editable:
            job["env"] |= _read(body, r"\w+")
        case "POST", "/submit" if editable:
            if _read(body, "UserName|Password") != {"UserName": USER, "Password": PASSWORD}:
                raise Refusal(400, "No credentials are cached for this user.")
            job["state"] = "validating"
        case "PUT", "" if job["state"] in ("queued", "running"):
            changes = _read(body, "ExpandedPriority|HoldUntil")
            if "ExpandedPriority" in changes:
                job["priority"] = _allow_priority(job, int(changes["ExpandedPriority"]))
            if "HoldUntil" in changes:
                job["until"] = changes["HoldUntil"]
                job["held"] = datetime.fromisoformat(job["until"]) > datetime.now()
        case "POST", "/cancel" if job["state"] != "ended":
            job["error"] = f"Canceled by user. Message: {body or 'None'}"
            m.stop(job, "cancelled", signal.SIGKILL)
        case _:
            raise Refusal(400, f"That is not possible for a job that is {job['state']}.")
    return None, {}


def _answer(machine, state, method, path, query, body):
    jobs = state["jobs"]
    if found := re.fullmatch(r"/hpc/jobs/(\d+)(/\w+)?", path):
        if found[1] not in jobs:
            raise Refusal(404, "The specified Job ID is not valid.")
        return _about_job(machine, jobs[found[1]], (method, found[2] or ""), query, body)
    match method, path:
        case "GET", "/hpc/cluster/version":
            return "6.3.8359.0", {}
        case "GET", "/hpc/cluster/info/dateTimeFormat":
            return "d/M/yyyy HH:mm:ss", {}
        case "GET", "/hpc/nodes":
            nodes = [{"Name": name, "NumCores": str(m.CORES)} for name in m.NODES]
            return _page(nodes, query)
        case "GET", "/hpc/nodes/groups/First":
            return m.NODES[:1], {}
        case "GET", "/hpc/cluster/nodes" if not state.get("is_2016"):
            ids = query["jobs"].split(",") if "jobs" in query else []
            names = {c["node"] for i in ids for c in jobs[i]["grant"]} if ids else m.NODES
            return [{"Name": name, "State": "Online", "Cores": m.CORES} for name in names], {}
        case "GET", "/hpc/jobs":
            wanted = query.get("$filter", "").removeprefix("JobState eq ")
            rows = map(_describe, jobs.values())
            return _page([row for row in rows if wanted in ("", row["State"])], query)
        case "POST", "/hpc/jobs":
            asked = _read(body, _JOB)
            job = m.add_job(state, flavour="hpcpack", state="configuring", properties=asked)
            job.update(tasks=[], priority=int(asked.get("ExpandedPriority", 2000)))
            return int(job["id"]), {}
    raise Refusal(404, "No such route.")


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url, machine = urlsplit(self.path), self.server.machine
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        token = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        try:
            with machine.state() as state:
                if state["down"]:
                    raise Refusal(503, "The scheduler service is not available.")
                if self.headers.get("Authorization") != f"Basic {token}":
                    self.server.failed_logins += 1
                    raise Refusal(401, "Authorization has been denied for this request.")
                if self.headers.get("Accept") != "application/json":
                    raise Refusal(406, "This stand-in answers only in JSON.")
                query = dict(parse_qsl(url.query))
                answer, headers = _answer(machine, state, self.command, url.path, query, body)
            code = 204 if answer is None else 200
        except Refusal as refusal:
            code, answer, headers = refusal.args[0], {"Message": refusal.args[1]}, {}
        data = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(code)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass


class HeadNode(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.machine, self.failed_logins = m.Machine(folder), 0
        self.machine.create()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*_certify(folder))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.options = {"server": f"localhost:{self.server_port}", "user": USER}
        self.options["ca_file"] = str(folder / "ca.pem")
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.machine.clear()
        self.shutdown()
        self.server_close()


def _certify(folder):
    """A self-signed certificate, as HPC Pack's installer makes."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    dates = now - timedelta(days=1), now + timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "ca.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return folder / "ca.pem", folder / "key.pem"
