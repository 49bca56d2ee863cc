package invite

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relay/relay/internal/api"
)

// endedPrefix begins the line of a token that has ended. Another record already says that, but the token must not work
// again if the line of that record is damaged. The invite of a rejoin never has the prefix, because a merge can show
// that the rejoin has not been used after all.
const endedPrefix = "ended "

// Parse returns the book in the text of an invites file. earlier, which may be nil, only saves the work of parsing the
// lines that it has too.
func Parse(text string, earlier *Book) *Book {
	b := &Book{byLine: map[string]*record{}, endedLines: map[string]bool{}}
	for _, line := range splitLines(text) {
		bare, ended := strings.CutPrefix(line, endedPrefix)
		r := earlier.recordIn(bare)
		if r == nil {
			b.others = append(b.others, strings.Clone(line))
			continue
		}
		if ended {
			b.endedLines[r.Hash] = true
		}
		b.insert(r)
	}
	b.evaluate()
	return b
}

func splitLines(text string) (lines []string) {
	for line := range strings.Lines(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r", "\n")) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// recordIn returns the record in a line, or nil if the line has none.
func (b *Book) recordIn(line string) *record {
	if b != nil && b.byLine[line] != nil {
		return b.byLine[line]
	}
	return parseRecord(line)
}

func (b *Book) insert(r *record) {
	if b.byLine[r.line] == nil {
		b.byLine[r.line] = r
		b.records = append(b.records, r)
	}
}

// Len returns how many records the book has. It grows with every change.
func (b *Book) Len() int { return len(b.records) }

// Damaged returns how many lines of the file are neither a record nor a comment.
func (b *Book) Damaged() (count int) {
	for _, line := range b.others {
		if !strings.HasPrefix(line, "#") {
			count++
		}
	}
	return count
}

// Text returns the content of the book's invites file. Comments and damaged lines are kept, at the top.
func (b *Book) Text() string {
	var text strings.Builder
	for _, line := range b.others {
		text.WriteString(line + "\n")
	}
	for _, r := range b.records {
		if t := b.tokens[r.Hash]; t != nil && t.ended && t.Kind != api.TokenRejoin {
			text.WriteString(endedPrefix)
		}
		text.WriteString(r.line)
		text.WriteByte('\n')
	}
	return text.String()
}

// Export returns the book's records, for another book to Merge. Books with the same records give the same text.
func (b *Book) Export() string {
	var text strings.Builder
	for _, r := range slices.SortedFunc(slices.Values(b.records), inOrder) {
		text.WriteString(r.line)
		text.WriteByte('\n')
	}
	return text.String()
}

// Merge adds the records that another book has exported. It adds all of them or none: a token must never arrive without
// the record that revokes it.
func (b *Book) Merge(exported string) error {
	var records []*record
	for i, line := range splitLines(exported) {
		r := b.recordIn(line)
		if r == nil {
			return fmt.Errorf("line %d is no invite that this release knows: upgrade this relay", i+1)
		}
		records = append(records, r)
	}
	for _, r := range records {
		b.insert(r)
	}
	b.evaluate()
	return nil
}
