"""Posts the review on standard input from four connections, and prints how many a second.

Its arguments are the webhook's address, its port, and the number of reviews.
"""

import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

_CONNECTIONS = 4


def main(address: str, port: int, reviews: int) -> None:
    body, context = sys.stdin.buffer.read(), ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def post(_: int) -> None:
        connection = HTTPSConnection(address, port, context=context)
        for _ in range(reviews // _CONNECTIONS):
            connection.request("POST", "/review", body)
            connection.getresponse().read()

    start = time.perf_counter()
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        list(pool.map(post, range(_CONNECTIONS)))
    print(reviews / (time.perf_counter() - start))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
