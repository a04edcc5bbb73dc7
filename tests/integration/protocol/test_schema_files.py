"""A mistake in a schema file stops the build, and is named."""

import pytest

from schema import SchemaError, read_module

HEADING = "message m v0-2 flexible=2+\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("record m v0", "1: expected 'api NAME' or 'message NAME'"),
        ("message m", "1: expected the versions"),
        ("api a v0\nrequest\nresponse", "1: an API needs a key"),
        ("api a key=1 v0\nresponse", "2: expected 'request'"),
        (HEADING + "  a i8", "2: indent by four spaces"),
        (HEADING + "    a int32", "2: unknown type 'int32'"),
        (HEADING + "    a i8 v3+", "2: '3' is not a number from 0 to 2"),
        (HEADING + "    a i8 default=128", "2: '128' is not a number from -128 to 127"),
        (HEADING + "    a i8 nullable", "2: type i8 cannot be null"),
        (HEADING + "    a i8 optional", "2: unexpected 'optional'"),
        (HEADING + "    a i8 tag=0", "2: only flexible versions have tagged fields"),
        (HEADING + "    a records v2 tag=0", "2: records cannot be in a tagged field"),
        (HEADING + "    a string default=null", "2: 'null' cannot be the default"),
        (HEADING + "    a i8 v2 tag=0\n    b i8 v2 tag=0", "3: repeats the name or tag of 'a'"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, text, complaint):
    path = tmp_path / "bad.schema"
    path.write_text(text)

    with pytest.raises(SchemaError, match=f"bad.schema:{complaint}"):
        read_module(path)
