// Command adbc-driver drives the Go ADBC Flight SQL driver for the interoperability matrix.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/apache/arrow-adbc/go/adbc"
	"github.com/apache/arrow-adbc/go/adbc/driver/flightsql"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/flightsession/flightsession/integration/internal/driver"
)

func main() { driver.Serve(connect) }

type session struct {
	db      adbc.Database
	conn    adbc.Connection
	options adbc.GetSetOptions
}

func connect(uri string, params map[string]string) (driver.Session, error) {
	settings := map[string]string{
		adbc.OptionKeyURI:                uri,
		flightsql.OptionCookieMiddleware: adbc.OptionValueEnabled,
	}
	if params["cookies"] == "off" {
		delete(settings, flightsql.OptionCookieMiddleware)
	}
	if params["user"] != "" {
		settings[adbc.OptionKeyUsername], settings[adbc.OptionKeyPassword] = params["user"], params["password"]
	}
	if params["ca"] != "" {
		roots, err := os.ReadFile(params["ca"])
		if err != nil {
			return nil, err
		}
		settings[flightsql.OptionSSLRootCerts] = string(roots)
	}
	ctx := context.Background()
	db, err := flightsql.NewDriver(memory.DefaultAllocator).NewDatabase(settings)
	if err != nil {
		return nil, err
	}
	conn, err := db.Open(ctx)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &session{db, conn, conn.(adbc.GetSetOptions)}, nil
}

func (s *session) Set(name string, value any) error {
	key := flightsql.OptionSessionOptionPrefix + name
	switch v := value.(type) {
	case string:
		return s.options.SetOption(key, v)
	case int64:
		return s.options.SetOptionInt(key, v)
	case float64:
		return s.options.SetOptionDouble(key, v)
	case bool:
		return s.options.SetOption(flightsql.OptionBoolSessionOptionPrefix+name, strconv.FormatBool(v))
	case []string:
		list, _ := json.Marshal(v) // Strings always encode.
		return s.options.SetOption(flightsql.OptionStringListSessionOptionPrefix+name, string(list))
	}
	return s.options.SetOption(flightsql.OptionEraseSessionOptionPrefix+name, "")
}

func (s *session) Get(name string) (any, error) {
	text, err := s.options.GetOption(flightsql.OptionSessionOptions)
	if err != nil {
		return nil, err
	}
	var options map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&options); err != nil {
		return nil, err
	}
	switch v := options[name].(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
		return v.Float64()
	case []any:
		var list []string
		for _, item := range v {
			list = append(list, fmt.Sprint(item))
		}
		return list, nil
	}
	return options[name], nil
}

func (s *session) statement(sql string, run func(adbc.Statement) error) error {
	statement, err := s.conn.NewStatement()
	if err != nil {
		return err
	}
	defer statement.Close()
	if err := statement.SetSqlQuery(sql); err != nil {
		return err
	}
	return run(statement)
}

func (s *session) Query(sql string) (column []string, err error) {
	err = s.statement(sql, func(statement adbc.Statement) error {
		reader, _, err := statement.ExecuteQuery(context.Background())
		if err != nil {
			return err
		}
		defer reader.Release()
		for reader.Next() {
			values := reader.RecordBatch().Column(0)
			for i := range values.Len() {
				column = append(column, values.ValueStr(i))
			}
		}
		return reader.Err()
	})
	return column, err
}

func (s *session) Update(sql string) (count int64, err error) {
	err = s.statement(sql, func(statement adbc.Statement) error {
		count, err = statement.ExecuteUpdate(context.Background())
		return err
	})
	return count, err
}

func (s *session) Close() error { return errors.Join(s.conn.Close(), s.db.Close()) }
