using System.Collections.Generic;

namespace Tidings
{
    /// <summary>The fields of one key.</summary>
    sealed class KeyView
    {
        readonly TopicCopy copy;

        public KeyView(TopicCopy copy, string key)
        {
            this.copy = copy;
            Key = key;
        }

        public string Key { get; }

        public string this[string field] => copy.Value(Key, field);

        /// <summary>What follows the colon in a name such as member:ann.</summary>
        public static string IdIn(string name) => name.Substring(name.IndexOf(':') + 1);

        public long? Number(string field) => Json.ParseNumber(this[field]);
    }

    static class Lookups
    {
        /// <summary>Null if there is none.</summary>
        public static T Find<T>(this IDictionary<string, T> map, string key) where T : class =>
            key != null && map.TryGetValue(key, out T value) ? value : null;
    }
}
