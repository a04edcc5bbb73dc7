"""The command loop of the Python drivers."""

import sys


def numbered_record(i):
    return {
        "partition": i % 3,
        "key": b"key-%d" % i,
        "value": b"value-%d." % i * 50,
        "headers": [("n", b"%d" % i)],
    }


def print_record(partition, offset, key, value, headers):
    print(partition, offset, key.decode(), value.decode(), dict(headers)["n"].decode())


def serve(driver):
    for line in sys.stdin:
        command, *arguments = line.split()
        try:
            getattr(driver, command)(*arguments)
            print("ok", flush=True)
        except Exception as error:
            print("error", repr(error).replace("\n", " "), flush=True)
