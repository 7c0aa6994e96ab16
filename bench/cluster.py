"""ClickHouse servers on 127.0.0.1, for the tests, the benchmarks and `./dev fleet`, which runs this file."""
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
# By release, where ./dev unpacks them. Debian's package, if installed, would start a server with wider settings.
ENGINES = {
    18: TOP / "build/tools/clickhouse/usr/sbin/clickhouse-server",
    26: TOP / "build/tools/chdb/package/libchdb.so",
}
ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")
PASSWORD = "s3cret: &'"
CONFIG = """<yandex>
<logger><level>warning</level><log>{home}/log</log></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<interserver_http_host>127.0.0.1</interserver_http_host><interserver_http_port>{interserver}</interserver_http_port>
<path>{home}/data/</path><mark_cache_size>268435456</mark_cache_size><users_config>config.xml</users_config>
<remote_servers>{clusters}</remote_servers>{zookeeper}
<profiles><default><log_queries>1</log_queries></default><hasty>{hasty}</hasty></profiles><quotas><default/></quotas>
<query_log><flush_interval_milliseconds>200</flush_interval_milliseconds></query_log>
<users><default><password/><profile>default</profile>{access}</default>
<pusher><password>{password}</password><profile>default</profile>{access}</pusher>
<hasty><password>hasty</password><profile>hasty</profile>{access}</hasty></users>
</yandex>"""
ACCESS = "<networks><ip>127.0.0.1</ip></networks><quota>default</quota>"
# The settings of the user `hasty`, who likes a quick answer better than a right one.
HASTY = {18: {"skip_unavailable_shards": 1}}
HASTY[26] = {**HASTY[18], "async_insert": 1, "wait_for_async_insert": 0, "limit": 2}


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def describe_clusters(tcp_ports: list[int]) -> str:
    servers = [f"<replica><host>127.0.0.1</host><port>{port}</port></replica>" for port in tcp_ports]
    shards = "".join(f"<shard>{server}</shard>" for server in servers)
    twins = f"<shard><internal_replication>true</internal_replication>{''.join(servers)}</shard>"
    return f"<pair>{shards}</pair><twins>{twins}</twins><mirrors><shard>{''.join(servers)}</shard></mirrors>"


class Shard:
    def __init__(self, home: Path, release: int, tcp: int, clusters: str, zookeeper: str) -> None:
        http, interserver = free_ports(2)
        self.home, self.tcp, self.url = home, tcp, f"http://127.0.0.1:{http}"
        self.command = [str(ENGINES[release]), "--config-file=config.xml"]
        if release == 26:
            self.command = [sys.executable, str(TOP / "bench/chdb_server.py"), *self.command, f"--path={home}/data"]
            self.command += ["--listen_host=127.0.0.1", f"--http_port={http}", f"--tcp_port={tcp}"]
        home.mkdir(parents=True)
        (home / "config.xml").write_text(
            CONFIG.format(
                home=home,
                http=http,
                tcp=tcp,
                interserver=interserver,
                clusters=clusters,
                zookeeper=zookeeper,
                access=ACCESS,
                password=PASSWORD.replace("&", "&amp;"),
                hasty="".join(f"<{name}>{value}</{name}>" for name, value in HASTY[release].items()),
            )
        )
        self.start()

    def start(self) -> None:
        with open(self.home / "output", "w") as output:
            self.process = subprocess.Popen(
                self.command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.query("SELECT 1")
                return
            except OSError:
                time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"ClickHouse did not start: {(self.home / 'output').read_text()[-2000:]}")

    def query(self, sql: str, database: str = "default") -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/?database={database}", sql.encode()) as response:
            return str(response.read().decode(errors="replace").strip())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def start_zookeeper(home: Path, port: int) -> "subprocess.Popen[bytes]":
    home.mkdir(parents=True)
    (home / "zoo.cfg").write_text(
        f"dataDir={home}\nclientPortAddress=127.0.0.1\nclientPort={port}\ntickTime=200\n"
        "admin.enableServer=false\nforceSync=no\n"
    )
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", str(ZOOKEEPER), "org.apache.zookeeper.server.ZooKeeperServerMain"]
    process = subprocess.Popen([*java, "zoo.cfg"], cwd=home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            with socket.create_connection(("127.0.0.1", port), timeout=1) as probe:
                probe.sendall(b"srvr")
                if b"Mode: standalone" in probe.makefile("rb").read():
                    return process
        except OSError:
            pass
        time.sleep(0.05)
    process.kill()
    raise RuntimeError("ZooKeeper did not start")


class Cluster:
    """Two servers: the shards of the cluster `pair`, and the replicas of `twins` and of `mirrors`.

    An insert goes to one of the twins, and to both of the mirrors.
    """

    def __init__(self, directory: Path, release: int = 18, has_zookeeper: bool = False) -> None:
        self.release = release
        *tcp_ports, keeper_port = free_ports(3)
        self.zookeeper = start_zookeeper(directory / "zookeeper", keeper_port) if has_zookeeper else None
        node = f"<zookeeper><node><host>127.0.0.1</host><port>{keeper_port}</port></node></zookeeper>"
        keeper = node if has_zookeeper else ""
        self.shards: list[Shard] = []
        try:
            for i, tcp in enumerate(tcp_ports):
                self.shards.append(
                    Shard(directory / f"shard{i}", release, tcp, describe_clusters(tcp_ports), keeper)
                )
        except RuntimeError:
            self.__exit__()
            raise

    def urls(self, database: str) -> list[str]:
        return [f"{shard.url}/{database}" for shard in self.shards]

    def create(self, database: str) -> str:
        """Returns the address of the new tables."""
        urls = self.urls(database)
        subprocess.run(["oppush", "--init", "--cluster=pair", *urls], check=True, capture_output=True)
        return urls[0]

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        for shard in self.shards:
            shard.kill()
        if self.zookeeper:
            self.zookeeper.kill()
            self.zookeeper.wait()


def demonstrate() -> None:
    def show(*argv: str) -> None:
        print("\n$", *argv, flush=True)
        subprocess.run(argv, check=True, cwd=scratch)

    workloads = {
        "builder": ["g++", "-O1", "-c", str(TOP / "bench/workloads/regex.cpp"), "-o", "/dev/null"],
        "web": ["/usr/bin/python3", str(TOP / "bench/workloads/json_round_trips.py")],
    }
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        url = cluster.create("opaline")
        for host, command in workloads.items():
            show("operf", "--callgraph", f"--session-dir={host}", *command)
            show("oppush", f"--session-dir={host}", f"--host={host}", "--label=fw=1.2", url)
        show("opreport", f"--fleet={url}", "--symbols", "--threshold=1", "--demangle=smart", "label:fw=1.2")
        show("opreport", f"--fleet={url}", "--hosts", "lib-image:libc.so.6")


if __name__ == "__main__":
    demonstrate()
