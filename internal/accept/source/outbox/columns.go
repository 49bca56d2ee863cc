package outbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/connect/postgres"
)

// Columns gives the names of the columns that hold seq and the fields of a message. Its keys are "seq" and the names
// that fields have in a line of a batch.
type Columns map[string]string

// A kind is a group of Postgres types that relay reads in the same way.
type kind uint8

const (
	textKind kind = 1 << iota // also varchar, char, citext and enums
	uuidKind
	integerKind
	numericKind
	intervalKind
	jsonKind
	byteaKind

	nameKinds     = textKind | uuidKind | integerKind
	durationKinds = textKind | integerKind | numericKind | intervalKind
	objectKinds   = textKind | jsonKind
)

// kindsByType has the kinds of the types in pg_type, except textKind.
var kindsByType = map[string]kind{
	"uuid":     uuidKind,
	"int2":     integerKind,
	"int4":     integerKind,
	"int8":     integerKind,
	"numeric":  numericKind,
	"float4":   numericKind,
	"float8":   numericKind,
	"interval": intervalKind,
	"json":     jsonKind,
	"jsonb":    jsonKind,
	"bytea":    byteaKind,
}

// String lists the types of the kinds in k, for an error.
func (k kind) String() string {
	var names []string
	for i, name := range []string{"text", "uuid", "an integer", "numeric", "interval", "json or jsonb", "bytea"} {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}

// The fields that relay looks for under their own names, if Columns does not list them.
var (
	requiredFields = []string{"seq", "topic", "data"}
	optionalFields = []string{"id", "key", "content_type"}
)

// fieldKinds lists every field that a column can hold, with the kinds that the column may have.
var fieldKinds = map[string]kind{
	"seq":          integerKind,
	"topic":        nameKinds,
	"data":         textKind | jsonKind | byteaKind,
	"data_base64":  textKind,
	"id":           nameKinds,
	"key":          nameKinds,
	"content_type": textKind,
	"to":           nameKinds,
	"delay":        durationKinds,
	"expires_in":   durationKinds,
	"method":       textKind,
	"path":         textKind,
	"query":        textKind,
	"traceparent":  textKind,
	"tracestate":   textKind,
	"meta":         objectKinds,
	"ce":           objectKinds,
	"headers":      objectKinds,
}

// Check returns an error if c has an unknown field, or a name that no column can have.
func (c Columns) Check() error {
	for _, field := range slices.Sorted(maps.Keys(c)) {
		switch {
		case field == "origin", field == "time":
			return fmt.Errorf("%s cannot come from a column: relay sets it when it takes the row", field)
		case fieldKinds[field] == 0:
			return fmt.Errorf("%.40q is not a field that a column can hold; write FIELD: COLUMN, with one of %s",
				field, strings.Join(slices.Sorted(maps.Keys(fieldKinds)), ", "))
		case !postgres.IsName(c[field]):
			return fmt.Errorf("%s needs the name of a column, of 1 to %d bytes and with no control character",
				field, postgres.MaxIdentifier)
		}
	}
	if c["data"] != "" && c["data_base64"] != "" {
		return errors.New("give data or data_base64, not both")
	}
	return nil
}

// withDefaults returns the column of each field that relay looks for.
func (c Columns) withDefaults() Columns {
	all := Columns{}
	for _, field := range slices.Concat(requiredFields, optionalFields) {
		all[field] = field
	}
	maps.Copy(all, c)
	if c["data_base64"] != "" {
		delete(all, "data")
	}
	return all
}
