package provider

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"strings"
)

// This file has the signatures of the Standard Webhooks specification. Some providers use them, and so does relay.

// StandardSecretPrefix begins a secret that is a key in base64.
const StandardSecretPrefix = "whsec_"

// StandardKeys returns every key that a receiver may derive from the secret. A secret without the prefix whsec_ can
// give two keys: the libraries of Standard Webhooks decode it as base64, and other verifiers use the text itself.
func StandardKeys(secret string) ([][]byte, error) {
	if strings.HasPrefix(secret, "whsk_") || strings.HasPrefix(secret, "whpk_") {
		const advice = "whsk_ and whpk_ are ed25519 keys, and relay signs with HMAC-SHA256: use a whsec_ secret"
		return nil, errors.New(advice)
	}

	var keys [][]byte
	encoded, prefixed := strings.CutPrefix(secret, StandardSecretPrefix)
	if !prefixed && secret != "" {
		keys = append(keys, []byte(secret))
	}
	if key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=")); err == nil && len(key) > 0 {
		keys = append(keys, key)
	}
	if keys == nil {
		return nil, errors.New("want whsec_ and then base64, or plain text")
	}
	return keys, nil
}

// SignStandard returns the value of Webhook-Signature: one signature for each key, separated by spaces.
func SignStandard(keys [][]byte, id, timestamp string, body []byte) string {
	var signatures [][]byte
	for _, key := range keys {
		signatures = append(signatures, hmacOf(sha256.New, key, standardPrefix(id, timestamp), body))
	}
	return encodeStandard(signatures)
}

func encodeStandard(signatures [][]byte) string {
	var text []byte
	for _, signature := range signatures {
		text = base64.StdEncoding.AppendEncode(append(text, " v1,"...), signature)
	}
	return string(text[1:])
}

func standardPrefix(id, timestamp string) string { return id + "." + timestamp + "." }

// standardFamily returns how the names of a request's three headers begin. All three are taken from one family, so the
// id that is signed is also the message's id.
func standardFamily(header http.Header) string {
	if header.Get("Webhook-Id") == "" {
		return "Svix-"
	}
	return "Webhook-"
}

func standardID(header http.Header) string { return header.Get(standardFamily(header) + "Id") }

func readStandard(header http.Header) (s signed) {
	family := standardFamily(header)
	s.timestamp = header.Get(family + "Timestamp")
	for signature := range strings.FieldsSeq(header.Get(family + "Signature")) {
		if encoded, ok := strings.CutPrefix(signature, "v1,"); ok && standardID(header) != "" {
			s.add(base64.StdEncoding.DecodeString(encoded))
		}
	}
	return s
}

// writeStandard writes both families if the request has both, because Svix's libraries prefer their own.
func writeStandard(header http.Header, timestamp string, signatures [][]byte) {
	for _, family := range []string{"Webhook-", "Svix-"} {
		if header.Get(family+"Id") == standardID(header) {
			header.Set(family+"Timestamp", timestamp)
			header.Set(family+"Signature", encodeStandard(signatures))
		}
	}
}
