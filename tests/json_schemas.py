"""The JSON Schemas in schemas/, derived from the code. Run this file to write them."""

import json
from pathlib import Path

import pyarrow as pa

from distill import Config
from distill.core.teacher_settings import TeacherConfig
from distill.shards.variant_folder import COLUMNS, arrow_schema
from distill.targets.options import BuildOptions
from distill.teacher.choice import presets

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def config_file():
    config, teacher = Config.model_json_schema(), TeacherConfig.model_json_schema()
    del config["required"], teacher["required"]  # flags and presets can supply them
    teacher["properties"]["preset"] = {"description": "The preset to start from.", "enum": list(presets())}
    config["$defs"] |= teacher.pop("$defs") | {"Teacher": teacher, "Build": BuildOptions.model_json_schema()}
    keys = config["properties"]
    keys["teacher"]["anyOf"] = [{"type": "string"}, {"$ref": "#/$defs/Teacher"}]
    keys["build"] = {"$ref": "#/$defs/Build", "description": keys["build"]["description"]}
    keys["version"] = {"description": "The format version of this file.", "const": 1}
    return DIALECT | config


def shard_row():
    def json_type(name, kind):
        if pa.types.is_list(kind):
            return {
                "type": ["array", "null"] if "_images" in name else "array",
                "items": json_type("", kind.value_type),
            }
        if pa.types.is_boolean(kind):
            return {"type": "boolean"}
        base = "string" if pa.types.is_string(kind) else "integer" if pa.types.is_integer(kind) else "object"
        return {"type": [base, "null"] if "_image" in name else base}

    columns = {name: json_type(name, kind) | {"description": text} for name, (kind, text) in COLUMNS.items()}
    return DIALECT | {
        "title": "Row",
        "type": "object",
        "properties": columns,
        "required": arrow_schema(False, False).names,
    }


FILES = {"config.schema.json": config_file(), "row.schema.json": shard_row()}

if __name__ == "__main__":
    for name, schema in FILES.items():
        (Path(__file__).parent.parent / "schemas" / name).write_text(json.dumps(schema, indent=2) + "\n")
