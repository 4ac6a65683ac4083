"""Each shortcut must give what the helper that it stands in for gives."""

import copy

from cwltool import utils
from hypothesis import given
from hypothesis import strategies as st
from schema_salad import ref_resolver, validate
from schema_salad.avro.schema import Names, make_avsc_object

from outrider.flow import values
from outrider.flow.cwl import shortcuts

names = st.text("ab./ #?%é~;", min_size=1, max_size=8)
paths = names.map(lambda name: f"/d/{name}")
files = st.fixed_dictionaries(
    {"class": st.just("File"), "location": paths.filter(lambda p: p[-1] != "/").map(values.uri)},
    optional={"basename": names, "size": st.integers() | names},
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | names | files,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("x"), inner),
    max_leaves=6,
)
FIELDS = {"class": "string", "location": "string", "size": ["null", "long"]}
FILE = {
    "type": "record",
    "name": "F",
    "fields": [{"name": n, "type": t} for n, t in FIELDS.items()],
}
SCHEMA = make_avsc_object(["int", {"type": "array", "items": ["null", "boolean", FILE]}], Names())


@given(paths)
def test_paths_and_addresses(path):
    address = ref_resolver.file_uri(path)
    assert shortcuts.file_uri(path) == address
    assert shortcuts.uri_file_path(address) == ref_resolver.uri_file_path(address) == path
    assert values.path_of({"location": values.uri(path)}) == path


@given(anything)
def test_names(value):
    theirs = copy.deepcopy(value)
    utils.normalizeFilesDirs(theirs)
    shortcuts.normalize(value)
    assert value == theirs


@given(anything | st.lists(files))
def test_validation(value):
    try:
        ours = shortcuts.validate_shape(SCHEMA, value, vocab={})
    except validate.ValidationException:
        ours = False
    assert ours == validate.validate_ex(SCHEMA, value, raise_ex=False, vocab={})
