from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema


def test_the_schema_is_valid_and_generates_without_warnings(capsys):
    GENERATOR_STATS.reset()
    schema = SchemaGenerator().get_schema(public=True)
    validate_schema(schema)
    assert not GENERATOR_STATS, capsys.readouterr().err
    names = {one["name"] for one in schema["paths"]["/api/v1/jobs"]["get"]["parameters"]}
    assert {"from", "to", "job_id", "ordering", "limit", "format"} < names
