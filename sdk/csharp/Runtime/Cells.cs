using System;
using System.Collections.Generic;

namespace Tidings
{
    /// <summary>How much a deletion removes.</summary>
    public enum Scope { Field, Key, Topic }

    /// <summary>The state of one (key, field), or a deletion.</summary>
    public sealed class Cell
    {
        internal Cell(Json json)
        {
            Key = json["key"].Text ?? "";
            Field = json["field"].Text ?? "";
            Value = json["delete"].IsTrue ? null : json["value"].Text ?? "";
            Ts = json["ts"].Number ?? 0;
            Scope = json["scope"].As<Scope>();
            ExpiresAt = json["expiresAt"].Number;
        }

        public string Key { get; }
        public string Field { get; }

        /// <summary>Null in a deletion.</summary>
        public string Value { get; private set; }

        public long Ts { get; }
        public Scope Scope { get; }

        /// <summary>Microseconds since 1970.</summary>
        public long? ExpiresAt { get; }

        internal bool IsSameAs(Cell other) =>
            other != null && Value == other.Value && Ts == other.Ts && ExpiresAt == other.ExpiresAt;

        internal Cell AsDeletion()
        {
            var deletion = (Cell)MemberwiseClone();
            deletion.Value = null;
            return deletion;
        }
    }

    /// <summary>One change to post. The server stamps it.</summary>
    public sealed class Write
    {
        Write(Json json)
        {
            Json = json;
        }

        internal Json Json { get; }

        public static Write Put(string topic, string key, string field, string value, TimeSpan? ttl = null) =>
            new Write(new Json { { "topic", topic }, { "key", key }, { "field", field }, { "value", value }, { "ttl", ttl } });

        public static Write DeleteField(string topic, string key, string field) => Delete(Scope.Field, topic, key, field);

        public static Write DeleteKey(string topic, string key) => Delete(Scope.Key, topic, key, null);

        public static Write DeleteTopic(string topic) => Delete(Scope.Topic, topic, null, null);

        static Write Delete(Scope scope, string topic, string key, string field) =>
            new Write(new Json { { "topic", topic }, { "key", key }, { "field", field }, { "delete", true }, { "scope", scope } });
    }

    public sealed class Page
    {
        internal Page(Json json)
        {
            Cells = json["cells"].Map(cell => new Cell(cell));
            Next = json["next"].Text;
        }

        public IReadOnlyList<Cell> Cells { get; }

        /// <summary>The cursor of the next page, or null on the last.</summary>
        public string Next { get; }
    }
}
