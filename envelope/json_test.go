package envelope

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func parse(line string) (e Envelope, err error) {
	err = new(Parser).Parse(&e, []byte(line))
	return e.Clone(), err
}

func TestASinkLineShowsThePayloadInItsPlainestForm(t *testing.T) {
	const head = `{"id":"order-1","topic":"sales","origin":"shop","time":"2027-01-15T08:00:00.012Z",`
	for _, c := range []struct{ contentType, data, want string }{
		{jsonType, `{"a": 1.50}`, `"data":{"a": 1.50}}`},
		{jsonType, "{\r\n \"a\": \"<\"\r\n}\n", `"data":{"a":"<"}}`},
		{jsonType, `"text"`, `"content_type":"application/json","data":"text"}`},
		{jsonType, `{oops`, `"content_type":"application/json","data_is_text":true,"data":"{oops"}`},
		{"a/b+json", `1`, `"content_type":"a/b+json","data":1}`},
		{"", "{}\n\x01é", `"data":"{}\n\u0001é"}`},
		{"", "", `"data":""}`},
		{"image/png", "\xff", `"content_type":"image/png","data_base64":"/w=="}`},
	} {
		e := sale()
		e.ContentType = c.contentType
		e.Data = []byte(c.data)
		assert.Equal(t, head+c.want, string(e.AppendJSON(nil)))
	}
}

func TestASinkLineIsValidBatchInput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := envelopes().Draw(t, "envelope")
		line := want.AppendJSON(nil)
		require.True(t, json.Valid(line) && utf8.Valid(line) && !bytes.ContainsAny(line, "\r\n"), "%q", line)
		predicted := want.LineData()
		if IsJSON(want.ContentType) && json.Valid(want.Data) && utf8.Valid(want.Data) {
			want.Data = bytes.TrimSpace(want.Data)
			if bytes.ContainsAny(want.Data, "\r\n") {
				var compact bytes.Buffer
				require.NoError(t, json.Compact(&compact, want.Data))
				want.Data = compact.Bytes()
			}
		}
		got, err := parse(string(line))
		require.NoError(t, err)
		got.Origin = want.Origin
		got.Time = want.Time
		require.Equal(t, want, got)
		require.Equal(t, string(got.Data), string(predicted))
		require.Equal(t, string(got.Data), string(got.LineData()))
	})
}

func TestABatchLineKeepsEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := envelopes().Draw(t, "envelope")
		got, err := parse(string(want.AppendBatchLine(nil)))
		require.NoError(t, err)
		got.Origin = want.Origin
		got.Time = want.Time
		require.Equal(t, want, got)
	})
}

func TestBase64ReadsTheSameWhenItEndsTheLine(t *testing.T) {
	heads := []string{
		`{"id":"a"`,
		`{"id":"a`,
		`{"id":"a\`,
		`{"meta":{"a":"b"`,
		`{"data":1`,
		`{"data_base64":""`,
		`{`,
		`[{"id":"a"`,
		``,
	}
	parts := []string{"", "QUJD", "QQ==", "Q", "=", `\/`, `\n`, "\n", "\r", `"`, `","key":"`, `"}`, "\xff"}
	for _, head := range heads {
		for i := range len(parts) * len(parts) {
			line := head + `,"data_base64":"` + parts[i/len(parts)] + parts[i%len(parts)] + `"}`
			got, err := parse(line)
			want, wantErr := parse(line + " ")
			require.Equal(t, wantErr == nil, err == nil, line)
			if err == nil {
				require.Equal(t, want, got, line)
			}
		}
	}
}

func TestDataIsTakenExactlyWhenItIsJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := jsonish().Draw(t, "data")
		line := `{"content_type":"application/json","data":[` + data + `]}`
		e, err := parse(line)
		require.Equal(t, json.Valid([]byte(line)), err == nil, err)
		if err == nil {
			require.Equal(t, "["+data+"]", string(e.Data))
		}
	})
}

func TestLinesAsPeopleWriteThem(t *testing.T) {
	for line, want := range map[string]Envelope{
		`{ "data" : { "a" : 1 } , "topic" : "t" }`: {Topic: "t", ContentType: jsonType, Data: []byte(`{ "a" : 1 }`)},
		`{"data":null,"id":null,"meta":null}`:      {ContentType: jsonType, Data: []byte("null")},
		`{"d\u0061ta":"\ud83d\ude00\\ud800\/"}`:    {Data: []byte(`😀\ud800/`)},

		`{"data":"","delay":1.5,"expires_in":"2d"}`: {Delay: 1500 * time.Millisecond, ExpiresIn: 48 * time.Hour},
		`{"data":"","meta":{"Till":"3"},"ce":{"id":"1"}}`: {
			Headers: []Header{{"ce-id", "1"}, {"relay-meta-till", "3"}},
		},
	} {
		got, err := parse(line)
		require.NoError(t, err, line)
		assert.Equal(t, want.Clone(), got)
	}
}

func TestWhatSinksAndExportsAddIsIgnored(t *testing.T) {
	line := `{"data":"x","origin":"o","time":"t","mark":[1],"destination":"d","reason":"r","error":"e","attempts":3}`
	got, err := parse(line)
	require.NoError(t, err)
	assert.Equal(t, Envelope{Data: []byte("x")}, got)
}

func TestAnExportsFieldsCountOnlyIfItsLineAsks(t *testing.T) {
	home := &Address{"n1", "erp"}
	for fields, want := range map[string]Envelope{
		`"replay":true,"node":"n1","destination":"erp"`:       {Replay: true, ReturnTo: home},
		`"return":true,"node":"n1","destination":"erp"`:       {ReturnTo: home},
		`"replay":true,"destination":"erp"`:                   {Replay: true},
		`"replay":true,"node":"n1","destination":""`:          {Replay: true},
		`"reason":"conflict","replay":true`:                   {Replay: true, Conflict: true},
		`"reason":"refused","conflict":true,"replay":true`:    {Replay: true, Conflict: true},
		`"reason":"conflict","node":"n1","destination":"erp"`: {},
	} {
		want.Data = []byte("x")
		got, err := parse(`{"data":"x",` + fields + `}`)
		require.NoError(t, err)
		assert.Equal(t, want, got, fields)
		got, err = parse(string(got.AppendBatchLine(nil)))
		require.NoError(t, err)
		assert.Equal(t, want, got, "as a batch line: %s", fields)
	}
}

func TestABadLineNamesItsCause(t *testing.T) {
	for line, want := range map[string]string{
		`{"data":1,}`:                       "invalid JSON: invalid character '}'",
		`{"data":1} {"data":2}`:             "invalid JSON",
		"{\"data\":\"\xff\"}":               "invalid UTF-8",
		`{"data":"\ud800\u0041"}`:           `"data" has half a surrogate pair`,
		`{"data":1,"id":"\udc00"}`:          `"id" has half a surrogate pair`,
		`[]`:                                "not a JSON object",
		`{"topic":"t"}`:                     "exactly one of",
		`{"data":1,"data_base64":""}`:       "exactly one of",
		`{"data_base64":"!"}`:               "illegal base64",
		`{"data_base64":1}`:                 `"data_base64" must be a string`,
		`{"data":1,"data":2}`:               `"data" appears twice`,
		`{"data":1,"tpoic":"t"}`:            `"tpoic" is unknown`,
		`{"data":1,"id":7}`:                 `"id" must be a string`,
		`{"data":1,"delay":"soon"}`:         `"soon" is not a duration`,
		`{"data":1,"delay":true}`:           "not a duration",
		`{"data":1,"meta":[]}`:              "must be an object",
		`{"data":1,"ce":{"a":1}}`:           `"ce" has "a", which must be a string`,
		`{"data":1,"ce":{"a":"","A":""}}`:   `"ce-a" appears twice`,
		`{"data":1,"data_is_text":true}`:    "must be a string",
		`{"data":"1","data_is_text":"yes"}`: "true or false",
		`{"data":1,"ce":{` + strings.Repeat(`"a":"",`, MaxHeaders) + `"b":""}}`: "over the limit",
	} {
		_, err := parse(line)
		assert.ErrorContains(t, err, want, line)
	}
}

func TestDeepNestingCannotOverflowTheStack(t *testing.T) {
	_, err := parse(`{"data":` + strings.Repeat("[", MaxData))
	assert.ErrorContains(t, err, "nested more than 1000 deep")

	for _, depth := range []int{maxDepth, maxDepth + 1} {
		e := sale()
		e.ContentType = jsonType
		e.Data = []byte(strings.Repeat("[", depth) + `"[\"["` + strings.Repeat("]", depth))
		line := string(e.AppendJSON(nil))
		assert.Equal(t, depth > maxDepth, strings.Contains(line, "data_is_text"))
		got, err := parse(line)
		require.NoError(t, err)
		assert.Equal(t, e.Data, got.Data)
	}
}

func TestDurations(t *testing.T) {
	for s, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "0.25": 250 * time.Millisecond, "1h30m": 90 * time.Minute,
		"7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour, "3650d": MaxDuration,
	} {
		got, err := ParseDuration(s)
		require.NoError(t, err)
		assert.Equal(t, want, got, s)
	}
	for _, s := range []string{
		"", "d", "-1", "-1s", "-1d", "1d-1h", "1h1d", "1d1", "1.2.3", "NaN", "3650d1s", "99999999999d",
	} {
		_, err := ParseDuration(s)
		assert.Error(t, err, s)
	}
}

func benchmarkSale() Envelope {
	e := sale()
	e.ID = NewID()
	e.ContentType = jsonType
	e.Data = []byte(`{"items":[` + strings.Repeat(`{"sku":"a1b2c3d4e5","count":3,"price":1234.50},`, 5) + `null]}`)
	return e
}

func BenchmarkAppendJSON(b *testing.B) {
	e := benchmarkSale()
	line := []byte(nil)
	b.ReportAllocs()
	for b.Loop() {
		line = e.AppendJSON(line[:0])
	}
}
