"""Serves pyarrow's Flight server as it comes, with no session actions."""

from pyarrow import flight

if __name__ == "__main__":
    server = flight.FlightServerBase("grpc+tcp://127.0.0.1:0")
    print(f"Server listening on 127.0.0.1:{server.port}", flush=True)
    server.serve()
