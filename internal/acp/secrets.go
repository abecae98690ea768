package acp

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// secretNames are those of the members that can pay, wherever they stand. The specification's schema
// has the token at instrument.credential.token, its example at instrument.token, and older versions beside the instrument.
var secretNames = []string{"instrument", "credential", "token", "authenticationresult"}

// Hide returns arguments with what standIn gives in place of each secret, and the
// secret strings that a merchant might repeat. The arguments must be valid JSON.
func Hide(arguments jsontext.Value, standIn func(secret jsontext.Value) jsontext.Value) (shown jsontext.Value, secrets []string) {
	decoder, copied := jsontext.NewDecoder(bytes.NewBuffer(arguments)), 0
	for {
		parent, length := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return append(shown, arguments[copied:]...), secrets
		}
		if parent != '{' || length%2 == 1 || token.Kind() != '"' {
			continue
		}
		name := fold(token.String())
		// Payment data in a string could hold a token that has no name to find it by.
		if !slices.Contains(secretNames, name) && (name != "paymentdata" || decoder.PeekKind() == '{') {
			continue
		}
		secret, err := decoder.ReadValue()
		if err != nil {
			return nil, secrets
		}
		end := int(decoder.InputOffset())
		shown, copied = append(append(shown, arguments[copied:end-len(secret)]...), standIn(secret)...), end
		eachValue(secret, func(path jsontext.Pointer, text string) {
			// The likes of "authenticated" or a card holder's name give nothing away, and honest answers have them too.
			harmless := path.LastToken() == "type" || path.LastToken() == "outcome" || name == "instrument" && !paying.MatchString(string(path))
			if len(text) >= minSecret && !harmless {
				secrets = append(secrets, text)
			}
		})
	}
}

var paying = regexp.MustCompile(`(?i)token|credential|crypt|^$`)

// minSecret is in bytes. A shorter string cannot be told from a word.
const minSecret = 6

// maxPath is in bytes. Many values under one huge name would take hours to spell out.
const maxPath = 512

// eachValue visits the strings and numbers in a JSON value, but not its names. After
// a path that is too long it gives none, and a value with no path is never taken for harmless.
func eachValue(value jsontext.Value, visit func(path jsontext.Pointer, text string)) {
	decoder, tooLong := jsontext.NewDecoder(bytes.NewBuffer(value)), false
	for {
		parent, length := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		if err != nil {
			return
		}
		if kind := token.Kind(); (kind == '"' || kind == '0') && (parent != '{' || length%2 == 1) {
			text := token.String() // the next call ends the token's life
			var path jsontext.Pointer
			if !tooLong {
				path = decoder.StackPointer()
				tooLong = len(path) > maxPath
			}
			visit(path, text)
		}
	}
}

// identifier fits the places for numbers that others have chosen. One in ten of those passes a card's check digit.
var identifier = regexp.MustCompile(`/(id|\w+_id|\w+_ids/\d+|idempotency_key|signature|phone_number|progressToken)$`)

// HasCardNumber reports whether a request has a payment card's number in it.
func HasCardNumber(request jsontext.Value) (found bool) {
	eachValue(request, func(path jsontext.Pointer, text string) {
		if !found && hasCardNumber(text) {
			found = !identifier.MatchString(string(path)) || strings.Contains(string(path), "/payment_data/")
		}
	})
	return found
}

var (
	// digitRuns fits words that are all digits, one after another. The point keeps out the decimals of a fraction.
	digitRuns = regexp.MustCompile(`[0-9A-Za-z]*[A-Za-z][0-9A-Za-z]*|\b\d\.\d+|(\d+(?:[ -]\d+)*)`)
	// cardForm has the prefixes and lengths of the card networks: Visa, Mastercard and Mir, American Express, Diners Club, JCB, and the rest.
	cardForm = regexp.MustCompile(`^(4\d{15}(\d{3})?|2[2-7]\d{14}|3[47]\d{13}|3[0689]\d{12}|35\d{14,17}|[56]\d{15,18})$`)
)

func hasCardNumber(text string) bool {
	if len(text) < 14 {
		return false
	}
	for _, match := range digitRuns.FindAllStringSubmatchIndex(text, -1) {
		start, end := match[2], match[3]
		if start < 0 {
			continue
		}
		groups := strings.FieldsFunc(text[start:end], func(r rune) bool { return r == ' ' || r == '-' })
		if next, _ := utf8.DecodeRuneInString(text[end:]); next < utf8.RuneSelf && unicode.IsLetter(next) { // the last is the start of a word, as in a UUID
			groups = groups[:len(groups)-1]
		}
		for i := range groups {
			if startsWithCardNumber(groups[i:]) {
				return true
			}
		}
	}
	return false
}

// startsWithCardNumber takes a number in one piece, or in groups as cards have them. An expiry date may follow it.
func startsWithCardNumber(groups []string) bool {
	isCard := func(digits string) bool { return cardForm.MatchString(digits) && passesLuhn(digits) }
	digits := groups[0]
	if len(digits) != 4 {
		return isCard(digits)
	}
	for _, group := range groups[1:min(len(groups), 5)] {
		digits += group
		if len(group) < 3 || len(group) > 6 {
			return false
		}
		if isCard(digits) {
			return true
		}
	}
	return false
}

func passesLuhn(digits string) bool {
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			digit = digit*2%10 + digit/5
		}
		sum += digit
	}
	return sum%10 == 0
}
