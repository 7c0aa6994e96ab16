"""chdb_server.py LIBCHDB OPTION...: serves HTTP and TCP from chDB, ClickHouse's engine as a library, until killed."""
import ctypes
import sys

# The engine listens only while a query runs.
SERVE = """SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
    SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null"""

if __name__ == "__main__":
    argv = [word.encode() for word in ("clickhouse", *sys.argv[2:], f"--query={SERVE}")]
    ctypes.CDLL(sys.argv[1]).query_stable_v2(len(argv), (ctypes.c_char_p * len(argv))(*argv))
    sys.exit("the engine has stopped")
