"""A backend on stock grpcio: it posts a score, reads it back and makes a purchase.

pip install grpcio grpcio-tools
TIDINGS_API_KEY=$(cat tidings-data/api-key) python3 sdk/backends/example.py 127.0.0.1:7701
"""

import os
import sys
import time
from pathlib import Path

import grpc

# grpcio-tools compiles the .proto files that it finds on the module path.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
data = grpc.protos("tidings/v1/data.proto")
backend_calls = grpc.services("tidings/v1/backend.proto")
wallets, wallet_calls = grpc.protos_and_services("tidings/v1/wallets.proto")


def main(address: str, api_key: str) -> None:
    options = {"metadata": [("authorization", f"Bearer {api_key}")], "timeout": 30}
    with grpc.insecure_channel(address) as channel:
        backend = backend_calls.BackendStub(channel)
        # With a ts of its own, a post is safe to send again.
        now = time.time_ns() // 1000
        event = data.Event(topic="match:7", key="score", field="red", value="1", ts=now)
        backend.Post(data.PostRequest(events=[event]), **options)
        for cell in backend.Read(data.ReadRequest(topic="match:7"), **options).cells:
            print(cell.key, cell.field, "=", cell.value)

        # An id is applied once, however often this runs.
        ops = [
            {"id": "gift-1", "player": "di", "changes": [{"currency": "gold", "amount": "20"}]},
            {"id": "buy-1", "player": "di", "changes": [{"currency": "gold", "amount": "-12.50"}]},
        ]
        reply = wallet_calls.WalletsStub(channel).Apply(wallets.WalletOps(ops=ops), **options)
        for result in reply.results:
            print(wallets.WalletResult.Status.Name(result.status), result.balances["gold"])


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "127.0.0.1:7701", os.environ["TIDINGS_API_KEY"])
