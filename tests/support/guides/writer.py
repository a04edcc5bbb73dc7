"""A producer that runs in the workstation's shell while a guide is followed."""

from support.util import wait_until

# kcat reads its CA file and password once, so it keeps the login that it started with.
LOGIN = """-b kafka-1:9092,kafka-2:9092,kafka-3:9092 -X security.protocol=SASL_SSL \\
    -X ssl.ca.location={trusted} -X sasl.mechanism=SCRAM-SHA-512 \\
    -X sasl.username=admin -X sasl.password=$(cat admin.password)"""


class Writer:
    """Writes 1, 2, 3 and so on to three partitions, with acks=all."""

    def __init__(self, workstation, trusted="trusted.pem"):
        self._shell = workstation
        self._login = LOGIN.format(trusted=trusted)
        self._shell.run(f"""
            klamm topic create numbers --partitions 3
            numbers() {{
                local n=0
                until [ -e stop ]; do echo "$((++n)):$n"; sleep 0.02; done
                echo "$n" >last
            }}
            numbers | kcat -P -K: -t numbers -X enable.idempotence=true {self._login} 2>writer.log &
            writer=$!
        """)
        self.wait_for_progress()

    def _written(self):
        output = self._shell.run(f"kcat -C -eq -t numbers {self._login}")
        return sorted(map(int, output.split()))

    def wait_for_progress(self):
        before = len(self._written())
        wait_until(lambda: len(self._written()) > before + 10, "more records")

    def stop_and_verify(self):
        last = int(self._shell.run("touch stop; wait $writer; cat last"))
        assert self._written() == list(range(1, last + 1))
