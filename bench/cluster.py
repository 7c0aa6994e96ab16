"""ClickHouse shards on 127.0.0.1, for the tests, the benchmarks and `./dev fleet`, which runs this file."""
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
# Unpacked by ./dev, never installed: the package would start a server with its own, wider settings.
SERVER = TOP / "build/tools/clickhouse/usr/sbin/clickhouse-server"
PASSWORD = "s3cret: &'"
CONFIG = """<yandex>
<logger><level>warning</level><log>{home}/log</log></logger>
<listen_host>127.0.0.1</listen_host><http_port>{http}</http_port><tcp_port>{tcp}</tcp_port>
<path>{home}/data/</path><mark_cache_size>268435456</mark_cache_size><users_config>config.xml</users_config>
<remote_servers><pair>{shards}</pair></remote_servers>
<profiles><default><log_queries>1</log_queries></default></profiles><quotas><default/></quotas>
<query_log><flush_interval_milliseconds>200</flush_interval_milliseconds></query_log>
<users><default><password/>{access}</default><pusher><password>{password}</password>{access}</pusher></users>
</yandex>"""
ACCESS = "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>"


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


class Shard:
    def __init__(self, home: Path, http: int, tcp: int, all_tcp: list[int]) -> None:
        self.home, self.tcp, self.url = home, tcp, f"http://127.0.0.1:{http}"
        shards = "".join(
            f"<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>" for port in all_tcp
        )
        home.mkdir(parents=True)
        password = PASSWORD.replace("&", "&amp;")
        (home / "config.xml").write_text(
            CONFIG.format(home=home, http=http, tcp=tcp, shards=shards, access=ACCESS, password=password)
        )
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [SERVER, "--config-file=config.xml"], cwd=self.home, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.query("SELECT 1")
                return
            except OSError:
                time.sleep(0.05)
        raise RuntimeError(f"ClickHouse did not start; see {self.home}/log")

    def query(self, sql: str, database: str = "default") -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/?database={database}", sql.encode()) as response:
            return str(response.read().decode(errors="replace").strip())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """Two shards, which know each other as the cluster `pair`."""

    def __init__(self, directory: Path) -> None:
        ports = free_ports(4)
        self.shards = [Shard(directory / f"shard{i}", ports[i], ports[2 + i], ports[2:]) for i in range(2)]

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
