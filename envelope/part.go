package envelope

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// PartBytes is the default size of a file's parts.
const PartBytes = 256 << 10

// The headers that describe a part, in the order of their names.
const (
	headerFile     = metaPrefix + "file"
	headerOffset   = metaPrefix + "file-offset"
	headerSHA256   = metaPrefix + "file-sha256"
	headerSize     = metaPrefix + "file-size"
	headerTransfer = metaPrefix + "file-transfer"
)

// A Part says which piece of which file a message's payload is. It travels in the message's metadata.
type Part struct {
	File string // the file's name, which is a relative path with slashes
	// Transfer names one try to send the file. It is empty if the payload is the whole file, and the fields below then
	// mean nothing.
	Transfer string
	Offset   int64  // where in the file the payload belongs
	Size     int64  // the size of the whole file; zero if the sender does not know it yet
	SHA256   []byte // the hash of the whole file; only the last part has it
}

// Last reports whether p ends its file.
func (p *Part) Last() bool { return p.Transfer == "" || p.SHA256 != nil }

// ID returns the id that relay gives to the part's message. The last part's id is the transfer's. So the state of the
// message with that id tells whether the file has arrived.
func (p *Part) ID() string {
	if p.Last() {
		return p.Transfer
	}
	return p.Transfer + "." + strconv.FormatInt(p.Offset, 10)
}

// InTransfer reports whether id is one that Part.ID can return for a part of the given transfer.
func InTransfer(id, transfer string) bool {
	rest, ok := strings.CutPrefix(id, transfer)
	return ok && (rest == "" || rest[0] == '.' && strings.Trim(rest[1:], "0123456789") == "")
}

// Headers returns the metadata that describes p, sorted by name.
func (p *Part) Headers() []Header {
	headers := []Header{{headerFile, p.File}}
	if p.Transfer == "" {
		return headers
	}
	headers = append(headers, Header{headerOffset, strconv.FormatInt(p.Offset, 10)})
	if p.SHA256 != nil {
		headers = append(headers, Header{headerSHA256, hex.EncodeToString(p.SHA256)})
	}
	if p.Size > 0 {
		headers = append(headers, Header{headerSize, strconv.FormatInt(p.Size, 10)})
	}
	return append(headers, Header{headerTransfer, p.Transfer})
}

// Part returns the part of a file that e carries. A message with no metadata about a file is a whole file, whose name
// is the message's id. Part does not check the name.
func (e *Envelope) Part() (p Part, err error) {
	values := map[string]string{}
	for _, h := range e.Headers {
		values[h.Name] = h.Value
	}
	p.File = cmp.Or(values[headerFile], e.ID)
	p.Transfer = values[headerTransfer]
	if p.Transfer+values[headerOffset]+values[headerSHA256] == "" {
		return p, nil
	}
	if p.Transfer == "" || values[headerFile] == "" {
		return p, errors.New("a part needs the metadata file, file-transfer and file-offset")
	}

	p.Offset, err = parseByteCount("file-offset", values[headerOffset])
	if err != nil {
		return p, err
	}
	p.Size, err = parseByteCount("file-size", cmp.Or(values[headerSize], "0"))
	if err != nil {
		return p, err
	}
	end := p.Offset + int64(len(e.Data))
	if text := values[headerSHA256]; text != "" {
		p.SHA256, err = hex.DecodeString(text)
		if err != nil || len(text) != 64 {
			return p, fmt.Errorf("metadata file-sha256 is %.80q, and not 64 hex digits", text)
		}
		p.Size = cmp.Or(p.Size, end)
	}
	if p.Size > 0 && end > p.Size || p.Last() && end != p.Size {
		return p, fmt.Errorf("the part ends at byte %d, but its metadata file-size is %d", end, p.Size)
	}
	return p, nil
}

func parseByteCount(name, text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n > math.MaxInt64-MaxData {
		return 0, fmt.Errorf("metadata %s is %.40q, and not a number of bytes", name, text)
	}
	return n, nil
}

// CheckFileName returns nil if name can be carried as a file's name, or an error that says why not. A valid name cannot
// lead out of a folder. A filesystem may still forbid it.
func CheckFileName(name string) error {
	if err := checkText("the file name", name, MaxPath); err != nil {
		return err
	}
	for element := range strings.SplitSeq(name, "/") {
		if element == "" || element == "." || element == ".." || strings.Contains(element, `\`) {
			return fmt.Errorf(`the file name %.80q must be a relative path with /, and no ".", ".." or backslash`, name)
		}
	}
	return nil
}
