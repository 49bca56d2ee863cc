package envelope

import (
	"encoding/binary"
	"math/bits"
)

// The scan functions in this file check JSON's grammar, but not its UTF-8. They run on every payload, at both ends of a
// link. Unlike the gjson library, they find the end of a value while they check it, and they limit the nesting.
//
// Each scan function takes the index at which an item begins. It returns the index after the item, or one of these
// error codes.
const (
	notJSON = -1
	tooDeep = -2
)

// scanJSON returns len(s) if s is exactly one JSON value with at most depth levels of nesting. Otherwise it returns
// notJSON or tooDeep.
func scanJSON(s string, depth int) int {
	i := scanValue(s, skipSpace(s, 0), depth)
	if i >= 0 && skipSpace(s, i) < len(s) {
		return notJSON
	} else if i >= 0 {
		return len(s)
	}
	return i
}

func validJSON(s string) bool { return scanJSON(s, maxDepth) >= 0 }

// byteAt returns s[i], or zero if i is out of range.
func byteAt(s string, i int) byte {
	if uint(i) < uint(len(s)) {
		return s[i]
	}
	return 0
}

func skipSpace(s string, i int) int {
	const spaces = 1<<' ' | 1<<'\t' | 1<<'\n' | 1<<'\r'
	for uint(i) < uint(len(s)) && s[i] <= ' ' && uint64(spaces)>>s[i]&1 != 0 {
		i++
	}
	return i
}

func scanValue(s string, i, depth int) int {
	switch byteAt(s, i) {
	case '"':
		return scanString(s, i)
	case '{':
		return scanObject(s, i, depth, nil)
	case '[':
		return scanArray(s, i, depth)
	case 't':
		return scanWord(s, i, "true")
	case 'f':
		return scanWord(s, i, "false")
	case 'n':
		return scanWord(s, i, "null")
	}
	return scanNumber(s, i)
}

// scanObject scans an object. Unless visit is nil, it calls visit with the raw name
// and value of each member.
func scanObject(s string, i, depth int, visit func(name, value string)) int {
	if depth == 0 {
		return tooDeep
	}
	i = skipSpace(s, i+1)
	if byteAt(s, i) == '}' {
		return i + 1
	}
	for byteAt(s, i) == '"' {
		nameEnd := scanString(s, i)
		colon := skipSpace(s, nameEnd)
		if byteAt(s, colon) != ':' {
			break
		}
		start := skipSpace(s, colon+1)
		end := scanValue(s, start, depth-1)
		if end < 0 {
			return end
		}
		if visit != nil {
			visit(s[i:nameEnd], s[start:end])
		}
		i = skipSpace(s, end)
		if byteAt(s, i) == '}' {
			return i + 1
		} else if byteAt(s, i) != ',' {
			break
		}
		i = skipSpace(s, i+1)
	}
	return notJSON
}

func scanArray(s string, i, depth int) int {
	if depth == 0 {
		return tooDeep
	}
	i = skipSpace(s, i+1)
	if byteAt(s, i) == ']' {
		return i + 1
	}
	for {
		i = scanValue(s, i, depth-1)
		if i < 0 {
			return i
		}
		i = skipSpace(s, i)
		if byteAt(s, i) == ']' {
			return i + 1
		} else if byteAt(s, i) != ',' {
			return notJSON
		}
		i = skipSpace(s, i+1)
	}
}

func scanString(s string, i int) int {
	for i++; ; {
		i = skipPlain(s, i)
		switch byteAt(s, i) {
		case '"':
			return i + 1
		case '\\':
			i = scanEscape(s, i)
			if i < 0 {
				return i
			}
		default:
			return notJSON
		}
	}
}

// skipPlain returns the index of the next quote, backslash or control character at or after i, or len(s) if there is
// none.
//
// It tests eight bytes at a time. XOR turns a quote or a backslash into zero. A subtraction then sets the top bit of
// each byte that is too small, as in 0x00 - 0x01 = 0xff. The subtraction's borrow can set a wrong top bit only in a
// later byte, so the first top bit that is set is always right.
func skipPlain(s string, i int) int {
	const each, tops = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(s); i += 8 {
		w := binary.LittleEndian.Uint64(unview(s[i : i+8]))
		if found := ((w ^ '"'*each - each) | (w ^ '\\'*each - each) | (w - ' '*each)) &^ w & tops; found != 0 {
			return i + bits.TrailingZeros64(found)/8
		}
	}
	for i < len(s) && s[i] >= ' ' && s[i] != '"' && s[i] != '\\' {
		i++
	}
	return i
}

func scanEscape(s string, i int) int {
	switch byteAt(s, i+1) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 2
	case 'u':
		for k := i + 2; k < i+6; k++ {
			if c := byteAt(s, k); !isDigit(c) && c|0x20-'a' >= 6 {
				return notJSON
			}
		}
		return i + 6
	}
	return notJSON
}

func scanWord(s string, i int, word string) int {
	if end := i + len(word); end <= len(s) && s[i:end] == word {
		return end
	}
	return notJSON
}

func scanNumber(s string, i int) int {
	if byteAt(s, i) == '-' {
		i++
	}
	if byteAt(s, i) == '0' {
		i++
	} else {
		i = scanDigits(s, i)
	}
	if byteAt(s, i) == '.' {
		i = scanDigits(s, i+1)
	}
	if byteAt(s, i)|0x20 == 'e' {
		i++
		if byteAt(s, i) == '+' || byteAt(s, i) == '-' {
			i++
		}
		i = scanDigits(s, i)
	}
	return i
}

func scanDigits(s string, start int) int {
	i := start
	for isDigit(byteAt(s, i)) {
		i++
	}
	if i == start {
		return notJSON
	}
	return i
}

func isDigit(c byte) bool { return c-'0' < 10 }
