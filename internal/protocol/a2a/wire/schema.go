package wire

import "slices"

// A schema is every shape of one dialect. Each shape also knows the other
// dialects' names for its ids, parts and webhooks: an agent that speaks several
// might honour them, so they must not pass as unknown fields.
type schema struct {
	params    map[Op]shape
	extension shape // the params of a method that A2A does not define
	events    map[Kind]shape
	configs   shape // a page of push configurations
}

var schemas = [...]*schema{newSchema(V1), newSchema(JSONRPC03), newSchema(REST03)}

func str(r role, names ...string) field          { return newField('"', r, nil, names...) }
func obj(r role, s shape, names ...string) field { return newField('{', r, s, names...) }
func flag(name string) field                     { return newField('t', roleKnown, nil, name) }
func loose(names ...string) field                { return newField(0, roleKnown, nil, names...) }

// spelt returns the dialect's name for a field, followed by the others'.
func spelt(d Dialect, v1, rpc03, rest03 string) []string {
	return []string{pick(d, v1, rpc03, rest03), v1, rpc03, rest03}
}

var (
	kindField       = str(roleTag, "kind")
	taskField       = str(roleTask, "taskId")
	contextField    = str(roleContext, "contextId")
	tenantField     = str(roleTenant, "tenant")
	referencesField = listOf(str(roleReference, "referenceTaskIds"))
	metadataField   = obj(roleMetadata, nil, "metadata")
	historyField    = loose("historyLength")

	envelopeShape = shape{loose("jsonrpc"), loose("id"), loose("method"), loose("params")}

	// Together, the two cover the push configuration of every dialect.
	webhookShape = shape{
		str(roleURL, "url"), str(roleToken, "token"), taskField, tenantField,
		obj(rolePush, shape{
			str(roleScheme, "scheme"), listOf(str(roleScheme, "schemes")), str(roleCredentials, "credentials"),
		}, "authentication"),
		str(roleConfig, "id"),
	}
	configShape = append(slices.Clip(webhookShape),
		str(roleResource, "name"), obj(rolePush, webhookShape, "pushNotificationConfig"))
)

func partsOf(d Dialect, names ...string) field {
	return listOf(obj(rolePart, shape{
		kindField, str(roleText, "text"), metadataField,
		newField(0, roleKnown, pick(d, nil, nil, shape{loose("data")}), "data"),
		str(roleKnown, "url"), str(roleBytes, "raw"), str(roleKnown, "mediaType"), str(roleKnown, "filename"),
		obj(roleKnown, shape{
			str(roleKnown, spelt(d, "uri", "uri", "fileWithUri")...),
			str(roleBytes, spelt(d, "bytes", "bytes", "fileWithBytes")...),
			str(roleKnown, "mimeType"), str(roleKnown, "name"),
		}, "file"),
	}, names...))
}

func partsName(d Dialect) string { return pick(d, "parts", "parts", "content") }

func inlinePushNames(d Dialect) []string {
	return spelt(d, "taskPushNotificationConfig", "pushNotificationConfig", "pushNotification")
}

func newSchema(d Dialect) *schema {
	message := shape{
		kindField, loose("messageId"), loose("role"), partsOf(d, partsName(d), "parts", "content"),
		taskField, contextField, referencesField, metadataField, loose("extensions"),
	}
	artifact := shape{
		str(roleKnown, "artifactId"), partsOf(d, "parts"), loose("name"), loose("description"),
		metadataField, loose("extensions"),
	}
	status := obj(roleKnown, shape{
		newField(0, roleTag, nil, "state"), obj(roleMessage, message, "message", "update"), loose("timestamp"),
	}, "status")
	configuration := obj(roleKnown, shape{
		obj(rolePush, configShape, inlinePushNames(d)...),
		loose("acceptedOutputModes"), historyField, loose("blocking"), loose("returnImmediately"),
	}, "configuration")

	// The top of a request may name a task in any of these ways. A bare id is
	// the task too, except where 1.0 uses it for a push configuration.
	request := func(id role, more ...field) shape {
		return append(more, str(id, "id"), taskField, str(roleResource, "name"), str(roleResource, "parent"),
			tenantField, metadataField)
	}
	configID := str(roleConfig, "pushNotificationConfigId", "configId")
	oneConfig := request(pick(d, roleConfig, roleTask, roleTask), configID)
	// Servers written by hand take the ids from beside the message, too.
	send := shape{
		obj(roleMessage, message, "message", "request"), configuration, metadataField, tenantField,
		taskField, contextField,
	}

	return &schema{
		params: map[Op]shape{
			Send:      send,
			Stream:    send,
			Get:       request(roleTask, historyField),
			Cancel:    request(roleTask),
			Subscribe: request(roleTask),
			List: {
				contextField, tenantField, historyField, flag("includeArtifacts"), loose("status"),
				loose("pageSize"), str(roleKnown, "pageToken"),
				str(roleKnown, "statusTimestampAfter", "lastUpdatedAfter", "lastUpdatedTime"),
			},
			PushCreate: append(slices.Clip(configShape),
				str(roleResource, "parent"), configID, obj(rolePush, configShape, "config"), metadataField),
			PushGet:      oneConfig,
			PushDelete:   oneConfig,
			PushList:     request(roleTask, loose("pageSize"), str(roleKnown, "pageToken")),
			ExtendedCard: {tenantField},
		},
		extension: shape{
			str(roleTask, "id"), taskField, contextField, referencesField, tenantField,
			newField(0, roleMessage, message, "message"), configuration, obj(rolePush, configShape, inlinePushNames(d)...),
		},
		events: map[Kind]shape{
			KindMessage: message,
			KindTask: {
				kindField, str(roleTask, "id"), contextField, status, metadataField, str(roleReference, "taskId"),
				listOf(obj(roleArtifact, artifact, "artifacts")), listOf(obj(roleMessage, message, "history")),
			},
			KindStatus: {kindField, taskField, contextField, status, flag("final"), metadataField},
			KindArtifact: {
				kindField, taskField, contextField, obj(roleArtifact, artifact, "artifact"),
				flag("append"), flag("lastChunk"), metadataField,
			},
			KindOther: {taskField, contextField, metadataField, partsOf(d, "parts")},
		},
		configs: shape{listOf(obj(rolePush, configShape, "configs")), str(roleKnown, "nextPageToken")},
	}
}
