package config

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

var keyStart = regexp.MustCompile(`^[\pL\pN_.-]{0,40}`)

// quoteKey quotes a config key for an error message. It cuts the key at the first character that is not valid in a key,
// to protect secrets. For example, if the space in "token: secret" is missing, YAML reads "token:secret" as one key,
// and the error must not show the secret.
func quoteKey(key string) string {
	start := keyStart.FindString(key)
	if start != key {
		start += "…"
	}
	return fmt.Sprintf("%q", start)
}

// nearestKey suggests a valid config key in place of an unknown key. It prefers a key of the same section that differs
// by at most one letter. Its second choice is a key with the same name in a nested section, such as "storage.retain"
// for "retain". Otherwise it returns the most similar key of the section.
func nearestKey(name string, section reflect.Value) string {
	name = strings.ToLower(keyStart.FindString(name))
	var keys []string
	for _, f := range fieldsOf(section) {
		keys = append(keys, f.key)
		if f.secret {
			keys = append(keys, f.key+"_file")
		}
	}
	distance := func(key string) int { return levenshtein.ComputeDistance(name, key) }
	nearest := slices.MinFunc(keys, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= 1 {
		return nearest
	}

	for _, f := range fieldsOf(section) {
		below := f.value
		if f.key == "destinations" {
			below = reflect.ValueOf(Destination{})
		}
		hasName := func(b field) bool { return b.key == name }
		if below.Kind() == reflect.Struct && slices.ContainsFunc(fieldsOf(below), hasName) {
			return f.key + "." + name
		}
	}
	return nearest
}
