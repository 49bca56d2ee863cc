package api

// Counts says how many messages match a filter. It gives the total, and counts for the most common values of fields
// such as the topic.
type Counts struct {
	Count int  `json:"count"`
	More  bool `json:"more"` // set if counting stopped at the query's limit, so more messages may match
	// Groups splits the count by the fields of Filter, such as topic or origin. It has one entry for each field that is
	// set in at least one of the counted messages.
	Groups []Grouping `json:"groups"`
}

// A Grouping lists the most common values of one message field, such as the topic, with a count of messages for each
// value. The most common value comes first.
type Grouping struct {
	Field  string  `json:"field"`
	Values []Group `json:"values"`
	Other  int     `json:"other"` // how many messages have a value in this field that is not in Values
}

// A Group counts the messages that have the same value in one field, for example the topic "orders".
type Group struct {
	Value string `json:"value"`
	Count int    `json:"count"`
}
