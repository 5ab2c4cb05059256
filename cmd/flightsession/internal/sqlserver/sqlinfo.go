package sqlserver

import (
	"maps"
	"strings"

	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/example"
	lib "modernc.org/sqlite/lib"
)

// sqlInfo answers every question of GetSqlInfo that applies to a SQL server.
// JDBC throws NullPointerException from a DatabaseMetaData method whose answer
// is missing, and ClassCastException for one of another type.
func sqlInfo() map[flightsql.SqlInfo]any {
	const (
		noLimit = int64(0)
		none    = int32(0) // an empty bit mask
		// JDBC reads these enumerations as 32 bits.
		caseInsensitive = int32(flightsql.SqlCaseSensitivityCaseInsensitive)
		serializable    = 4
	)
	// bits makes a mask from the values of one of Flight SQL's enumerations.
	bits := func(values ...int) (mask int32) {
		for _, value := range values {
			mask |= 1 << value
		}
		return mask
	}
	info := map[flightsql.SqlInfo]any{}
	for id, value := range example.SqlInfoResultMap() { // SQLite's keywords and functions
		info[flightsql.SqlInfo(id)] = value
	}
	maps.Copy(info, map[flightsql.SqlInfo]any{
		flightsql.SqlInfoFlightSqlServerName:                           "flightsession",
		flightsql.SqlInfoFlightSqlServerVersion:                        "sqlite " + lib.SQLITE_VERSION,
		flightsql.SqlInfoFlightSqlServerSql:                            true,
		flightsql.SqlInfoFlightSqlServerSubstrait:                      false,
		flightsql.SqlInfoFlightSqlServerCancel:                         false,
		flightsql.SqlInfoFlightSqlServerStatementTimeout:               int32(0),
		flightsql.SqlInfoIdentifierCase:                                caseInsensitive,
		flightsql.SqlInfoQuotedIdentifierCase:                          caseInsensitive,
		flightsql.SqlInfoNullOrdering:                                  int32(flightsql.SqlNullOrderingSortLow),
		flightsql.SqlInfoSystemFunctions:                               strings.Fields("CHANGES COALESCE IFNULL LAST_INSERT_ROWID NULLIF SQLITE_VERSION TYPEOF"),
		flightsql.SqlInfoDateTimeFunctions:                             strings.Fields("DATE DATETIME JULIANDAY STRFTIME TIME TIMEDIFF UNIXEPOCH"),
		flightsql.SqlInfoSearchStringEscape:                            `\`,
		flightsql.SqlInfoExtraNameChars:                                "$",
		flightsql.SqlInfoSchemaTerm:                                    "schema",
		flightsql.SqlInfoProcedureTerm:                                 "procedure",
		flightsql.SqlInfoCatalogTerm:                                   "catalog",
		flightsql.SqlInfoSupportedGroupBy:                              bits(0, 1),    // unrelated, and beyond the select list
		flightsql.SqlInfoSupportedGrammar:                              bits(0, 1),    // minimum and core
		flightsql.SqlInfoANSI92SupportedLevel:                          bits(0),       // entry
		flightsql.SqlInfoOuterJoinsSupportLevel:                        bits(1, 2),    // limited and full
		flightsql.SqlInfoSupportedSubqueries:                           bits(0, 1, 2), // in comparisons, EXISTS and IN
		flightsql.SqlInfoSupportedUnions:                               bits(0, 1),    // UNION and UNION ALL
		flightsql.SqlInfoSupportedResultSetTypes:                       bits(1),       // forward only
		flightsql.SqlInfoDefaultTransactionIsolation:                   int64(serializable),
		flightsql.SqlInfoSupportedTransactionsIsolationlevels:          bits(serializable),
		flightsql.SqlInfoSupportedConcurrenciesForResultSetForwardOnly: bits(1), // read only
		flightsql.SqlInfoMaxStatementLen:                               int64(maxStatementBytes),
	})
	for value, ids := range map[any][]flightsql.SqlInfo{
		true: {
			flightsql.SqlInfoSupportsColumnAliasing, flightsql.SqlInfoNullPlusNullIsNull, flightsql.SqlInfoSupportsTableCorrelationNames,
			flightsql.SqlInfoSupportsExpressionsInOrderBy, flightsql.SqlInfoSupportsOrderByUnrelated, flightsql.SqlInfoSupportsLikeEscapeClause,
			flightsql.SqlInfoSupportsNonNullableColumns, flightsql.SqlInfoCatalogAtStart, flightsql.SqlInfoCorrelatedSubqueriesSupported,
			flightsql.SqlInfoBatchUpdatesSupported,
		},
		false: {
			flightsql.SqlInfoSupportsDifferentTableCorrelationNames, flightsql.SqlInfoSupportsIntegrityEnhancementFacility,
			flightsql.SqlInfoSelectForUpdateSupported, flightsql.SqlInfoStoredProceduresSupported, flightsql.SqlInfoMaxRowSizeIncludesBlobs,
			flightsql.SqlInfoDataDefinitionCausesTransactionCommit, flightsql.SqlInfoDataDefinitionsInTransactionsIgnored,
			flightsql.SqlInfoSavePointsSupported, flightsql.SqlInfoNamedParametersSupported, flightsql.SqlInfoLocatorsUpdateCopy,
			flightsql.SqlInfoStoredFunctionsUsingCallSyntaxSupported,
		},
		none: {
			flightsql.SqlInfoSchemasSupportedActions, flightsql.SqlInfoCatalogsSupportedActions, flightsql.SqlInfoSupportedPositionedCommands,
			flightsql.SqlInfoSupportedConcurrenciesForResultSetUnspecified, flightsql.SqlInfoSupportedConcurrenciesForResultSetScrollSensitive,
			flightsql.SqlInfoSupportedConcurrenciesForResultSetScrollInsensitive,
		},
		noLimit: {
			flightsql.SqlInfoMaxBinaryLiteralLen, flightsql.SqlInfoMaxCharLiteralLen, flightsql.SqlInfoMaxColumnNameLen,
			flightsql.SqlInfoMaxConnections, flightsql.SqlInfoMaxCursorNameLen, flightsql.SqlInfoMaxIndexLen, flightsql.SqlInfoDBSchemaNameLen,
			flightsql.SqlInfoMaxProcedureNameLen, flightsql.SqlInfoMaxCatalogNameLen, flightsql.SqlInfoMaxRowSize, flightsql.SqlInfoMaxStatements,
			flightsql.SqlInfoMaxTableNameLen, flightsql.SqlInfoMaxUsernameLen,
		},
		int64(lib.SQLITE_MAX_COLUMN): {
			flightsql.SqlInfoMaxColumnsInGroupBy, flightsql.SqlInfoMaxColumnsInIndex, flightsql.SqlInfoMaxColumnsInOrderBy,
			flightsql.SqlInfoMaxColumnsInSelect, flightsql.SqlInfoMaxColumnsInTable,
		},
		int64(64): {flightsql.SqlInfoMaxTablesInSelect},
	} {
		for _, id := range ids {
			info[id] = value
		}
	}
	return info
}
