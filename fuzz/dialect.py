"""Where gemmdb means to differ from DuckDB, and what makes DuckDB answer as gemmdb should."""

DUCKDB_SETTINGS = (
    # 7 / 2 is 3.
    "SET integer_division = true",
)

DUCKDB_SPELLINGS = {
    # 1 is a BIGINT, and 1.5 a DOUBLE.
    "{integer_literal}": "CAST({} AS BIGINT)",
    "{double_literal}": "CAST('{}' AS DOUBLE)",
    # A sum of integers is a BIGINT.
    "{integer_sum}": "CAST({} AS BIGINT)",
    # At 38 digits, DuckDB would drop places from a decimal that is combined with the sum.
    "{decimal_sum}": "CAST({} AS DECIMAL(28, 8))",
    # A CAST to an integer truncates.
    "CAST({decimal} AS BIGINT)": "CAST(trunc({}) AS BIGINT)",
    "TRY_CAST({double} AS INT)": "TRY_CAST(trunc({}) AS INT)",
    # DuckDB has no IN for rows with a correlated subquery.
    "(({}, {}) IN ({}))": "(true IN (SELECT {} = x AND {} = y FROM ({}) AS r(x, y)))",
    "(({}, {}) NOT IN ({}))": "(true NOT IN (SELECT {} = x AND {} = y FROM ({}) AS r(x, y)))",
}

# The grammar avoids two more. A quotient or an average of decimals is a decimal, not a DOUBLE.
# The default of lag and lead widens their type, where DuckDB would round it.
