package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"
)

// signingKeys are the HMAC keys that sign each request, as the Standard Webhooks specification describes.
type signingKeys [][]byte

const secretPrefix = "whsec_"

// CheckSigningSecret returns why a text cannot be a signing secret, or nil. It does not quote the text.
func CheckSigningSecret(secret string) error {
	_, err := SigningKeys(secret)
	return err
}

// SigningKeys returns every key that a receiver may derive from the secret. A secret without the prefix whsec_ can give
// two keys: the libraries of Standard Webhooks decode it as base64, and other verifiers use the text itself.
func SigningKeys(secret string) ([][]byte, error) {
	if strings.HasPrefix(secret, "whsk_") || strings.HasPrefix(secret, "whpk_") {
		const advice = "whsk_ and whpk_ are ed25519 keys, and relay signs with HMAC-SHA256: use a whsec_ secret"
		return nil, errors.New(advice)
	}

	var keys signingKeys
	encoded, prefixed := strings.CutPrefix(secret, secretPrefix)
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

// sign returns the value of Webhook-Signature: one signature for each key, separated by spaces.
func (keys signingKeys) sign(id, timestamp string, body []byte) string {
	var signatures []byte
	for _, key := range keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures = base64.StdEncoding.AppendEncode(append(signatures, " v1,"...), mac.Sum(nil))
	}
	return string(signatures[1:])
}
